"""The end of a transformer's unit: dropout, the residual sum and layer normalisation."""

from typing import Any

from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.backend import has_kernels
from rsvqa_ext.ops.registration import (
    as_sums,
    autocast,
    dropout_seed,
    kernels,
    like,
    register,
)


def residual_layer_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    dropout_p: float = 0.0,
    eps: float = 1e-5,
) -> Tensor:
    """`layer_norm(residual + dropout(input))` over the last dimension."""
    if not has_kernels(input):
        return reference.residual_layer_norm(
            input, residual, weight, bias, dropout_p=dropout_p, eps=eps
        )
    seed = dropout_seed(dropout_p, input.device)
    result: Tensor = _op(
        *autocast(input, residual),
        as_sums(weight, input),
        as_sums(bias, input),
        seed,
        dropout_p,
        eps,
    )[0]
    return result


def _save(ctx: Any, output: tuple[Tensor, ...], *inputs: Any) -> None:
    input, residual, weight, _, seed, ctx.dropout_p, _ = inputs
    ctx.save_for_backward(input, residual, weight, seed, output[1])


def _fake_backward(
    grad: Tensor, input: Tensor, residual: Tensor, weight: Tensor, seed: Tensor | None, *others: Any
) -> tuple[Tensor, ...]:
    return like(input.new_empty(0) if seed is None else input, input, weight, weight)


def _backward(ctx: Any, grad: Tensor) -> list[Tensor]:
    grads = kernels.residual_layer_norm_backward.default(grad, *ctx.saved_tensors, ctx.dropout_p)
    return [grads[0 if ctx.dropout_p > 0 else 1], *grads[1:]]


_op = register(
    "residual_layer_norm",
    fake=lambda input, residual, weight, *others: (
        *like(input),
        weight.new_empty(input.numel() // input.shape[-1], 2),
    ),
    fake_backward=_fake_backward,
    save=_save,
    backward=_backward,
)
