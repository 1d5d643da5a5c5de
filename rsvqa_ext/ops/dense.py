"""A linear layer on the kernels' own matrix product."""

from typing import Any

from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.registration import as_sums, autocast, kernels, like, register


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. The kernel is for the CPU."""
    if not input.is_cpu:
        return reference.linear(input, weight, bias)
    (input,) = autocast(input)
    bias = None if bias is None else as_sums(bias, input)
    result: Tensor = _op(input, as_sums(weight, input), bias)
    return result


def _fake_backward(
    grad: Tensor, input: Tensor, weight: Tensor, for_input: bool
) -> tuple[Tensor, ...]:
    return like(input if for_input else input.new_empty(0), weight, weight[:, 0])


def _backward(ctx: Any, grad: Tensor) -> list[Tensor | None]:
    wanted = ctx.needs_input_grad[:3]
    grads = kernels.linear_backward.default(grad, *ctx.saved_tensors, wanted[0])
    return [one if needed else None for one, needed in zip(grads, wanted, strict=False)]


_op = register(
    "linear",
    fake=lambda input, weight, bias: input.new_empty(*input.shape[:-1], weight.shape[0]),
    fake_backward=_fake_backward,
    save=lambda ctx, output, input, weight, bias: ctx.save_for_backward(input, weight),
    backward=_backward,
)
