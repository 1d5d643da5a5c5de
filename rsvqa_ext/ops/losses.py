"""Per-sample weighted losses, with the self-paced weights of Yuan et al. 2022 (eq. 10)."""

import math
from typing import Any

from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.backend import has_kernels
from rsvqa_ext.ops.reference import WeightedLoss, sum_dtype
from rsvqa_ext.ops.registration import kernels, like, register


def weighted_cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    age: float | Tensor | None = None,
) -> WeightedLoss:
    """Cross-entropy of `logits` (N, classes) against the int64 classes `target` (N).

    Returns `(loss, losses, weights)`. `weights` is `weight` (N, default ones), times
    `(1 - losses / age).clamp(min=0)` if `age` is given, and `loss = (weights * losses).mean()`.
    Only `loss` has a gradient, with `weights` held constant.
    """
    if not has_kernels(logits):
        return reference.weighted_cross_entropy(logits, target, weight, age=age)
    return _loss(logits, target, weight, age, False)


def weighted_binary_cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    age: float | Tensor | None = None,
) -> WeightedLoss:
    """`weighted_cross_entropy` for soft targets (N, classes), summing a sigmoid's loss on each."""
    if not has_kernels(logits):
        return reference.weighted_binary_cross_entropy(logits, target, weight, age=age)
    if target.dtype != logits.dtype and target.is_floating_point():
        target = target.to(sum_dtype(logits))
    return _loss(logits, target, weight, age, True)


def _loss(
    logits: Tensor, target: Tensor, weight: Tensor | None, age: float | Tensor | None, binary: bool
) -> WeightedLoss:
    dtype = sum_dtype(logits)
    if weight is not None and weight.dtype != dtype:
        weight = weight.to(dtype)
    ages: tuple[Tensor | None, float]
    if isinstance(age, Tensor):
        ages = age.to(logits.device, dtype), math.inf
    else:
        ages = None, math.inf if age is None else age
    return WeightedLoss(*_op(logits, target, weight, *ages, binary)[:3])


def _fake(logits: Tensor, *others: Any) -> tuple[Tensor, ...]:
    samples, binary = logits.shape[0], others[-1]
    shapes = (), (samples,), (samples,), (0 if binary else samples,)
    return tuple(logits.new_empty(shape, dtype=sum_dtype(logits)) for shape in shapes)


def _save(ctx: Any, output: tuple[Tensor, ...], *inputs: Any) -> None:
    ctx.save_for_backward(*inputs[:2], *output[2:])
    ctx.binary = inputs[-1]


_op = register(
    "weighted_loss",
    fake=_fake,
    fake_backward=lambda grad, logits, *others: like(logits)[0],
    save=_save,
    backward=lambda ctx, grad: [
        kernels.weighted_loss_backward.default(grad, *ctx.saved_tensors, ctx.binary)
    ],
)
