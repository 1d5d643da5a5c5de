"""Multi-head attention with key lengths and dropout."""

from typing import Any

from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.backend import has_kernels
from rsvqa_ext.ops.reference import sum_dtype
from rsvqa_ext.ops.registration import (
    autocast,
    dropout_seed,
    keeps_probabilities,
    kernels,
    register,
)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    key_lengths: Tensor | None = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """`dropout(softmax(query @ key.mT * scale)) @ value` on (batch, heads, length, depth).

    Keys and values past a sample's entry in `key_lengths` have no effect, whatever they hold, and
    length 0 gives zeros. `scale` defaults to `1 / sqrt(depth)`.
    """
    if not has_kernels(query):
        return reference.attention(
            query, key, value, key_lengths=key_lengths, dropout_p=dropout_p, scale=scale
        )
    tensors, seed = autocast(query, key, value), dropout_seed(dropout_p, query.device)
    keep = keeps_probabilities(tensors[0], *query.shape[:3], *key.shape[2:3])
    result: Tensor = _op(*tensors, key_lengths, seed, dropout_p, scale, keep)[0]
    return result


def _heads(rows: Tensor, columns: Tensor) -> Tensor:
    batch, heads, length, _ = rows.shape
    return rows.new_empty(batch, length, heads, columns.shape[3]).transpose(1, 2)


def _save(ctx: Any, output: tuple[Tensor, ...], *inputs: Any) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.options = inputs[5:]


_op = register(
    "attention",
    fake=lambda query, key, value, *others: (
        _heads(query, value),
        query.new_empty(query.shape[:3], dtype=sum_dtype(query)),
        query.new_empty(query.shape[0] if others[-1] else 0, *query.shape[1:3], key.shape[2]),
    ),
    fake_backward=lambda grad, *inputs: tuple(_heads(tensor, tensor) for tensor in inputs[:3]),
    save=_save,
    backward=lambda ctx, grad: kernels.attention_backward.default(
        grad, *ctx.saved_tensors, *ctx.options
    ),
)
