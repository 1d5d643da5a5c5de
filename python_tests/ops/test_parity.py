"""Values and gradients against the references in float64."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from python_tests.ops.cases import (
    EMULATED,
    TINY,
    assert_matches,
    needs_kernel,
    on_gpu,
    well_conditioned,
)
from rsvqa_ext import ops
from rsvqa_ext.ops import examples, registration

flag = st.booleans()
few = st.integers(1, 3)
rows = st.sampled_from([3, 1, 0, 7] if EMULATED else [3, 1, 0, 7, 20, 53])
side = st.sampled_from([3, 1, 2, 7, 8, 14])
extent = st.sampled_from([5, 1, 2, 3, 8, 15, 16, 17, 32, 33, 49, 64, 65, 100])
questions = rows | st.none()
age = st.sampled_from([None, 0.5, 3.0])


def drawn(build, *sizes, **options):
    return st.builds(partial(partial, build), *sizes, **options)


def sampling(build):
    return drawn(
        build,
        *(few, questions, extent, side, side),
        uneven=flag,
        upright=flag,
        channels_last=flag,
        size=st.none() | st.tuples(side, side),
        align_corners=flag,
        padding_mode=st.sampled_from(["zeros", "border", "reflection"]),
    )


RANDOM = {
    "affine_sample": sampling(examples.affine_sample),
    "affine_pool": sampling(examples.affine_pool),
    "cross_modal_attention": drawn(
        examples.cross_modal_attention,
        *(few, questions, extent, extent.filter(lambda channels: channels > 1), extent),
        uneven=flag,
        pool=flag,
    ),
    "locate_crops": drawn(examples.locate_crops, few, questions, extent, extent, few, uneven=flag),
    "attention": drawn(
        examples.attention,
        *(st.integers(0, 3), few, *[extent] * 4),
        padded=flag,
        scale=st.sampled_from([None, 0.3, -0.2]),
    ),
    "residual_layer_norm": drawn(examples.residual_layer_norm, rows, extent, eps=st.just(0.1)),
    "weighted_cross_entropy": drawn(
        examples.weighted_cross_entropy, rows, extent, weighted=flag, age=age
    ),
    "weighted_binary_cross_entropy": drawn(
        examples.weighted_binary_cross_entropy, rows, extent, weighted=flag, age=age
    ),
    "gru": drawn(examples.gru, rows, side, extent, extent),
    "linear": drawn(examples.linear, rows, extent, extent),
}

# Sizes that take several blocks, tiles and threads.
LARGE = [
    partial(examples.affine_sample, 2, 5),
    partial(examples.affine_sample, 2, 3, 3, 37, 41, upright=False, channels_last=False),
    partial(examples.affine_sample, 1, 3, 40, 19, 17, upright=False, channels_last=False),
    partial(examples.affine_pool, 2, 5),
    partial(examples.affine_pool, 1, 110, 9, 5, 4, size=(3, 270)),
    partial(examples.affine_pool, 2, 3, 70, 19, 17, upright=False, channels_last=False),
    partial(examples.cross_modal_attention, 2, 3),
    partial(examples.cross_modal_attention, 1, 2, 150, 40, 70, pool=False),
    partial(examples.cross_modal_attention, 1, 3, 80, 200, 24),
    partial(examples.locate_crops, 2, 11),
    partial(examples.attention, 2, 2, padded=True),
    partial(examples.attention, 1, 1, 200, 270, 24, 136),
    partial(examples.residual_layer_norm, 70, 512),
    partial(examples.residual_layer_norm, 3, 4100),
    partial(examples.weighted_cross_entropy, 1100, 9),
    partial(examples.weighted_cross_entropy, 12, 3129, age=20.0),
    partial(examples.weighted_binary_cross_entropy, 12),
    partial(examples.gru, 400, 14, 30, 130),
    partial(examples.linear, 200, 1100, 300),
    partial(examples.linear, 3300, 20, 40),
]


@pytest.mark.filterwarnings("ignore:Since version 1.3.0, affine_grid")
@pytest.mark.parametrize("op", TINY)
@settings(max_examples=20)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_random_shapes(op, device, dtype, data, seed, monkeypatch):
    needs_kernel(op, device)
    torch.manual_seed(seed)
    monkeypatch.setattr(registration, "MOST_KEPT_BYTES", seed % 2 * 2**30)
    assert_matches(well_conditioned(data.draw(RANDOM[op])), device, dtype)


@pytest.mark.parametrize(
    "build", LARGE, ids=lambda build: "-".join([build.func.__name__, *map(str, build.args)])
)
def test_large_shapes(build, device, dtype):
    needs_kernel(build.func.__name__, device)
    assert_matches(well_conditioned(build), device, dtype)


@pytest.mark.parametrize("build", [one for one in LARGE if "attention" in one.func.__name__])
def test_large_attention_that_forms_its_probabilities_again(build, device, monkeypatch):
    if on_gpu(device):
        pytest.skip("as the CUDA kernels always do")
    monkeypatch.setattr(registration, "MOST_KEPT_BYTES", 0)
    assert_matches(well_conditioned(build), device, torch.float32)


def test_cross_modal_attention_on_one_channel(device):
    """The weight's gradient is then one number whose terms cancel, so no measure of its error."""
    example = examples.cross_modal_attention(2, 5, 17, 1, 3).to(device, torch.float64)
    found, expected = (example.results(home.cross_modal_attention) for home in (ops, ops.reference))
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-12)
