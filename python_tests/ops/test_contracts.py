"""What every op promises, whichever kernels run it."""

import math
from functools import partial

import pytest
import torch

from python_tests.ops.cases import (
    INDEXED,
    TINY,
    assert_matches,
    assert_same_bits,
    needs_kernel,
    on_gpu,
    well_conditioned,
    with_inputs,
    with_options,
)
from rsvqa_ext import ops
from rsvqa_ext.ops import examples

SHARED = {
    "affine_sample": partial(examples.affine_sample, 4, 41, 70, uneven=True, upright=False),
    "affine_pool": partial(examples.affine_pool, 4, 141, 70, uneven=True),
    "cross_modal_attention": partial(examples.cross_modal_attention, 4, 23, 40, 70, uneven=True),
    "locate_crops": partial(examples.locate_crops, 4, 41, 40, 40, uneven=True),
    "residual_layer_norm": partial(examples.residual_layer_norm, 300, 200),
    "gru": partial(examples.gru, 20, 5, 9, 400),
    "linear": partial(examples.linear, 400, 100, 300),
}


@pytest.fixture
def restore_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("op", TINY)
def test_gradcheck(op, device):
    needs_kernel(op, device)
    example = TINY[op]().to(device, torch.float64)

    def function(*inputs):
        named = dict(zip(example.inputs, inputs, strict=True))
        result = getattr(ops, op)(**named, **example.options)
        return result.loss if isinstance(result, ops.WeightedLoss) else result

    assert torch.autograd.gradcheck(function, [*example.inputs.values()], fast_mode=on_gpu(device))


def spread(tensor):
    """The same values with gaps between them, from an address that no vector is aligned to."""
    room = tensor.new_full((*tensor.shape, 2), math.nan if tensor.is_floating_point() else -1)
    return room[..., 1].copy_(tensor)


def shifted(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def reversed_dimensions(tensor):
    order = [*range(tensor.dim())][::-1]
    return tensor.permute(order).contiguous().permute(order)


@pytest.mark.parametrize("layout", [spread, shifted, reversed_dimensions])
@pytest.mark.parametrize("op", TINY)
def test_any_strides_and_inputs_unchanged(op, layout, device):
    needs_kernel(op, device)
    example = TINY[op]().to(device, torch.float32)
    strided = with_inputs(example, lambda _, one: layout(one.clone()).requires_grad_())
    tensors = {k: layout(v.clone()) for k, v in example.options.items() if torch.is_tensor(v)}
    strided = with_options(strided, **tensors)
    function = getattr(ops, op)
    torch.testing.assert_close(strided.results(function), example.results(function))
    assert_same_bits(strided.inputs, example.inputs)


@pytest.mark.parametrize("op", TINY)
def test_a_broadcast_gradient(op, device):
    needs_kernel(op, device)
    example = TINY[op]().to(device, torch.float64)
    found, expected = (
        torch.autograd.grad(example.forward(getattr(home, op))[0].sum(), [*example.inputs.values()])
        for home in (ops, ops.reference)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("op", TINY)
def test_each_gradient_alone(op, device):
    needs_kernel(op, device)
    example = TINY[op]().to(device, torch.float32)
    expected = example.results(getattr(ops, op))
    for wanted in example.inputs:
        alone = with_inputs(example, lambda name, one, w=wanted: one.requires_grad_(name == w))
        output = alone.forward(getattr(ops, op))[0]
        (found,) = torch.autograd.grad(output, alone.inputs[wanted], example.gradient(output))
        torch.testing.assert_close(found, expected[f"gradient of {wanted}"])


@pytest.mark.parametrize("op", SHARED)
@pytest.mark.usefixtures("restore_threads")
def test_shared_sums_are_right_and_repeatable_on_many_threads(op, device):
    needs_kernel(op, device)
    example = well_conditioned(SHARED[op])
    torch.set_num_threads(5)
    placed = example.to(device, torch.float32)
    assert_same_bits(placed.results(getattr(ops, op)), placed.results(getattr(ops, op)))
    assert_matches(example, device, torch.float32)


@pytest.mark.parametrize("op", INDEXED)
def test_an_image_without_questions_has_no_gradient(op, device):
    example = with_options(TINY[op](), index=torch.tensor([1, 1, 1]))
    assert_matches(example, device, torch.float32)


@pytest.mark.parametrize("wrong", [-1, 2, 2**40])
@pytest.mark.parametrize("op", INDEXED)
def test_an_index_out_of_range(op, wrong, device):
    good = with_options(TINY[op](), index=torch.tensor([1, 0, 0])).to(device, torch.float32)
    bad = with_options(good, index=torch.tensor([1, wrong, 0], device=device))
    assert_bad_row(good, bad, device, rf"index\[1\] is {wrong}")


@pytest.mark.parametrize("wrong", [-1, 5, 2**40])
def test_a_target_out_of_range(wrong, device):
    good = TINY["weighted_cross_entropy"]().to(device, torch.float32)
    target = good.options["target"].clone()
    target[1] = wrong
    assert_bad_row(good, with_options(good, target=target), device, r"target\[1\]", "output 1")


@pytest.mark.parametrize("wrong", [-1, 5, 2**40])
def test_a_key_length_out_of_range(wrong, device):
    good = TINY["attention"]().to(device, torch.float32)
    lengths = good.options["key_lengths"].clone()
    lengths[1] = wrong
    assert_bad_row(good, with_options(good, key_lengths=lengths), device, r"key_lengths\[1\]")


def assert_bad_row(good, bad, device, message, name="output 0"):
    function = getattr(ops, good.op)
    if not on_gpu(device):
        with pytest.raises(RuntimeError, match=message):
            bad.forward(function)
        return
    found, expected = bad.results(function), good.results(function)
    expected[name][1] = math.nan
    torch.testing.assert_close(found[name], expected[name], equal_nan=True)
    for shared in ("input", "keys", "values", "weight", "bias"):
        if shared in good.inputs:
            assert found[f"gradient of {shared}"].isfinite().all()
