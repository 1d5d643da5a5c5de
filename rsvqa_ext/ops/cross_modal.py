"""Easy-to-Hard's cross-modal attention (Yuan et al. 2022, eq. 2 and 3)."""

from typing import Any

from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.backend import has_kernels
from rsvqa_ext.ops.reference import sum_dtype
from rsvqa_ext.ops.registration import autocast, keeps_probabilities, kernels, like, register


def cross_modal_attention(
    keys: Tensor,
    values: Tensor,
    guide: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    index: Tensor | None = None,
    pool: bool = False,
) -> Tensor:
    """Attention over an image's locations, with queries that the question guides.

        mixed = relu(normalize(keys)[index] + normalize(guide)[:, None])
        softmax(linear(mixed, weight, bias) @ keys[index].mT / sqrt(C)) @ values[index]

    `keys` is (images, L, C), `values` (images, L, E), `guide` (N, C), `weight` (C, C) and `bias`
    (C). The result is (N, L, E), or with `pool` its mean over L.
    """
    if not has_kernels(keys):
        return reference.cross_modal_attention(
            keys, values, guide, weight, bias, index=index, pool=pool
        )
    tensors = autocast(keys, values, guide, weight, bias)
    keep = keeps_probabilities(tensors[0], *guide.shape[:1], *keys.shape[1:2] * 2)
    result: Tensor = _op(*tensors, index, pool, keep)[0]
    return result


def mean_attention(
    keys: Tensor, guide: Tensor, weight: Tensor, bias: Tensor, *, index: Tensor | None = None
) -> Tensor:
    """How much `cross_modal_attention` attends to each location: (N, L), with no gradient."""
    if not has_kernels(keys):
        return reference.mean_attention(keys, guide, weight, bias, index=index)
    tensors = autocast(keys, keys[..., :1], guide, weight, bias)
    result: Tensor = _op(*tensors, index, True, False)[1]
    return result


def _fake(keys: Tensor, values: Tensor, guide: Tensor, *others: Any) -> tuple[Tensor, ...]:
    pool, keep = others[-2:]
    questions, locations, channels = guide.shape[0], keys.shape[1], values.shape[2]
    return (
        keys.new_empty((questions, channels) if pool else (questions, locations, channels)),
        keys.new_empty(questions, locations, dtype=sum_dtype(keys)),
        keys.new_empty(questions, locations, dtype=sum_dtype(keys)),
        *like(keys),
        keys.new_empty(questions if keep else 0, locations, locations),
    )


def _save(ctx: Any, output: tuple[Tensor, ...], *inputs: Any) -> None:
    ctx.save_for_backward(*inputs[:6], *output[1:])
    ctx.options = inputs[6:]


_op = register(
    "cross_modal_attention",
    fake=_fake,
    fake_backward=lambda grad, *inputs: like(*inputs[:5]),
    save=_save,
    backward=lambda ctx, grad: kernels.cross_modal_attention_backward.default(
        grad, *ctx.saved_tensors, *ctx.options
    ),
)
