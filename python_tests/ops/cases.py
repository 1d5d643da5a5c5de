import os
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from rsvqa_ext.ops import check, examples

# The "CPU" kernels are then the CUDA ones, on the host: see python_tests/emulation.
EMULATED = bool(os.environ.get("RSVQA_EMULATION"))

TINY = {
    "affine_sample": lambda: examples.affine_sample(2, 3, 5, 3, 4, upright=False, uneven=True),
    "affine_pool": lambda: examples.affine_pool(2, 3, 5, 3, 4, uneven=True),
    "cross_modal_attention": lambda: examples.cross_modal_attention(2, 3, 4, 5, 3, uneven=True),
    "locate_crops": lambda: examples.locate_crops(2, 3, 4, 3, uneven=True),
    "attention": lambda: examples.attention(2, 2, 3, 4, 5, 3, padded=True),
    "residual_layer_norm": lambda: examples.residual_layer_norm(3, 5),
    "weighted_cross_entropy": lambda: examples.weighted_cross_entropy(4, 5, age=None),
    "weighted_binary_cross_entropy": lambda: examples.weighted_binary_cross_entropy(4, 5, age=None),
    "gru": lambda: examples.gru(4, 6, 5, 3),
    "linear": lambda: examples.linear(4, 5, 3),
}
INDEXED = ["affine_sample", "affine_pool", "cross_modal_attention", "locate_crops"]


def on_gpu(device):
    return device == "cuda" or EMULATED


def needs_kernel(op, device):
    if op in check.CPU_ONLY and on_gpu(device):
        pytest.skip("the kernel is for the CPU")


def assert_matches(example, device, dtype):
    found = check.differences(example, device, dtype)
    assert {name: one for name, one in found.items() if not one.error <= one.allowed} == {}


def well_conditioned(build):
    """Draws until no gradient hangs on a rounding, where two right answers could differ."""
    return next(one for one in (build() for _ in range(100)) if not _near_a_kink(one))


def _near_a_kink(example):
    inputs = {name: one.double() for name, one in example.inputs.items()}
    if "guide" in inputs:  # ReLU's, and that of normalising zero
        keys, guide, index = inputs["keys"], inputs["guide"], example.options["index"]
        keys = keys if index is None else keys[index]
        if keys.shape[2] == 1:
            return False
        mixed = F.normalize(keys, dim=2) + F.normalize(guide, dim=1)[:, None]
        return (mixed.abs() < 3e-7 / keys.shape[2] ** 0.5).any()
    if len(inputs.get("theta", ())):  # at pixel centres, and at edges that reflect
        sides, corners = inputs["input"].shape[2:], example.options.get("align_corners", False)
        shape = [len(inputs["theta"]), 1, *(example.options.get("size") or sides)]
        spans = torch.tensor(sides[::-1]) - int(corners)
        halves = (F.affine_grid(inputs["theta"], shape, corners) + 1) * spans
        return ((halves - halves.round()).abs() < 4e-7 * spans).any()
    return False


def with_options(example, **options):
    return replace(example, options=example.options | options)


def with_inputs(example, change):
    """Applies change(name, tensor) to each input."""
    return replace(
        example,
        values={name: change(name, one.detach()) for name, one in example.values.items()},
        sums={name: change(name, one.detach()) for name, one in example.sums.items()},
    )


def assert_same_bits(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
