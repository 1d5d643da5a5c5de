"""Compares the kernels with their references: `rsvqa info --check`."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rsvqa_ext import ops
from rsvqa_ext.ops import examples
from rsvqa_ext.ops.backend import HAS_CUDA_KERNELS
from rsvqa_ext.ops.examples import Example
from rsvqa_ext.ops.reference import sum_dtype

CPU_ONLY = ("gru", "linear")


class Check(NamedTuple):
    op: str
    device: str
    dtype: str
    error: float  # the worst of any output or gradient, relative to its largest element
    passed: bool


class Difference(NamedTuple):
    error: float
    allowed: float
    scale: float


def differences(example: Example, device: str, dtype: torch.dtype) -> dict[str, Difference]:
    """How far each output and gradient lies from the reference's in float64.

    It may be twice as far as the reference's own in `dtype`, plus a few roundings.
    """
    rounded = example.to("cpu", dtype)
    reference = getattr(ops.reference, example.op)
    exact, stock = rounded.to("cpu", torch.float64).results(reference), rounded.results(reference)
    fused = rounded.to(device, dtype).results(getattr(ops, example.op))

    found = {}
    for name, expected in exact.items():
        result = fused[name].cpu()
        if (result.shape, result.dtype) != (expected.shape, stock[name].dtype):
            raise AssertionError(f"{example.op}: {name} is {result.dtype} of {result.shape}")
        scale = _largest(expected)
        roundings = 2 * torch.finfo(dtype).eps * scale
        roundings += 64 * torch.finfo(sum_dtype(result)).eps * max(scale, 1)
        allowed = 2 * _largest(stock[name] - expected) + roundings
        found[name] = Difference(_largest(result - expected), allowed, scale)
    return found


def check_ops() -> list[Check]:
    """Every op, forward and backward, on each device that has kernels and in each tuned dtype."""
    dtypes = {"cpu": [torch.float32, torch.bfloat16]}
    if HAS_CUDA_KERNELS and torch.cuda.is_available():
        dtypes["cuda"] = [torch.float32, torch.bfloat16, torch.float16]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        drawn = list(_small_examples())
    return [
        _check(example, device, dtype)
        for device in dtypes
        for example in drawn
        for dtype in dtypes[device]
        if device == "cpu" or example.op not in CPU_ONLY
    ]


def _check(example: Example, device: str, dtype: torch.dtype) -> Check:
    found = differences(example, device, dtype).values()
    error = _largest(torch.tensor([one.error / one.scale for one in found]))
    passed = all(one.error <= one.allowed for one in found)
    return Check(example.op, device, str(dtype).removeprefix("torch."), error, passed)


def _small_examples() -> Iterator[Example]:
    yield examples.affine_sample(3, 10, upright=False)
    yield examples.affine_pool(3, 10)
    yield examples.cross_modal_attention(3, 10)
    yield examples.locate_crops(3, 10)
    yield examples.attention(3, padded=True)
    yield examples.residual_layer_norm(50)
    yield examples.weighted_cross_entropy()
    yield examples.weighted_binary_cross_entropy(10)
    yield examples.gru(20, width=64)
    yield examples.linear(50, 300, 70)


def _largest(tensor: Tensor) -> float:
    return tensor.abs().max().item() if tensor.numel() else 0.0
