"""Every op as literal PyTorch, under the same name and signature.

These define what the kernels compute, and run in their place on devices that have none.
"""

import math
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PaddingMode = Literal["zeros", "border", "reflection"]


class WeightedLoss(NamedTuple):
    """What both losses return. Only `loss` has a gradient."""

    loss: Tensor  # ()
    losses: Tensor  # (samples,), unweighted
    weights: Tensor  # (samples,)


def sum_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype of sums and coordinates that go with `tensor`: float32, or float64 if it is."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def is_channels_last(maps: Tensor) -> bool:
    """Whether the channels of (images, channels, height, width) lie side by side in memory."""
    return not maps.is_contiguous() and bool(maps.stride(1) == 1)


def affine_sample(
    input: Tensor,
    theta: Tensor,
    size: tuple[int, int] | None = None,
    *,
    index: Tensor | None = None,
    align_corners: bool = False,
    padding_mode: PaddingMode = "zeros",
) -> Tensor:
    maps = _per_question(input, index).to(sum_dtype(input))
    shape = [*maps.shape[:2], *(size or maps.shape[2:])]
    if maps.numel() == 0:  # affine_grid refuses these
        return (maps.sum() + theta.sum()).to(input.dtype).expand(shape)
    finite = theta.isfinite().flatten(1).all(1)[:, None, None]
    with _without_autocast(input):
        grid = F.affine_grid(theta.where(finite, 0).to(maps.dtype), shape, align_corners)
        sampled = F.grid_sample(maps, grid, "bilinear", padding_mode, align_corners)
    layout = torch.channels_last if is_channels_last(input) else torch.contiguous_format
    return sampled.where(finite[:, None], math.nan).to(input.dtype, memory_format=layout)


def affine_pool(
    input: Tensor,
    theta: Tensor,
    size: tuple[int, int] | None = None,
    *,
    index: Tensor | None = None,
    align_corners: bool = False,
    padding_mode: PaddingMode = "zeros",
) -> Tensor:
    return affine_sample(
        input, theta, size, index=index, align_corners=align_corners, padding_mode=padding_mode
    ).mean((2, 3))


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
    attended = _guided_softmax(keys, guide, weight, bias, index) @ _per_question(values, index)
    return attended.mean(1) if pool else attended


def mean_attention(
    keys: Tensor, guide: Tensor, weight: Tensor, bias: Tensor, *, index: Tensor | None = None
) -> Tensor:
    return _guided_softmax(keys, guide, weight, bias, index).detach().mean(1).to(sum_dtype(keys))


def locate_crops(
    keys: Tensor, guide: Tensor, weight: Tensor, bias: Tensor, *, index: Tensor | None = None
) -> Tensor:
    dtype = sum_dtype(keys)
    with _without_autocast(keys):
        groups = _mixed(keys, guide, index).to(dtype).unflatten(2, (len(weight), weight.shape[3]))
        return torch.einsum("nlkc,kolc->nko", groups, weight.to(dtype)) + bias.to(dtype)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    key_lengths: Tensor | None = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    if key_lengths is None:
        return F.dropout((query @ key.mT * scale).softmax(-1), dropout_p) @ value
    padded = torch.arange(key.shape[2], device=key.device) >= key_lengths[:, None, None, None]
    scores = query @ key.masked_fill(padded.mT, 0).mT * scale
    # A sample of length 0 keeps its scores, and averages values that are all zero.
    scores = scores.masked_fill(padded & ~padded[..., :1], -math.inf)
    return F.dropout(scores.softmax(-1), dropout_p) @ value.masked_fill(padded.mT, 0)


def residual_layer_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    dropout_p: float = 0.0,
    eps: float = 1e-5,
) -> Tensor:
    total = residual + F.dropout(input, dropout_p)
    dtype = sum_dtype(total)
    normed = F.layer_norm(total.to(dtype), weight.shape, weight.to(dtype), bias.to(dtype), eps)
    return normed.to(total.dtype)


def gru(
    word_gates: Tensor, weight: Tensor, bias: Tensor, tokens: Tensor, lengths: Tensor
) -> Tensor:
    state = word_gates.new_zeros(len(tokens), weight.shape[1])
    for position, words in enumerate(tokens.unbind(1)):
        within = position < lengths
        given = word_gates.index_select(0, words.where(within, 0)).chunk(3, dim=1)
        recurrent = F.linear(state, weight.to(state.dtype), bias.to(state.dtype)).chunk(3, dim=1)
        reset, update = (given[0] + recurrent[0]).sigmoid(), (given[1] + recurrent[1]).sigmoid()
        new = (given[2] + reset * recurrent[2]).tanh()
        state = (new + update * (state - new)).where(within[:, None], state)
    return state


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(input, weight, bias)


def weighted_cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    age: float | Tensor | None = None,
) -> WeightedLoss:
    log_probabilities = logits.log_softmax(1, dtype=sum_dtype(logits))
    return _weigh(-log_probabilities.gather(1, target[:, None])[:, 0], weight, age)


def weighted_binary_cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    age: float | Tensor | None = None,
) -> WeightedLoss:
    dtype = sum_dtype(logits)
    each = F.binary_cross_entropy_with_logits(
        logits.to(dtype), target.detach().to(dtype), reduction="none"
    )
    return _weigh(each.sum(1), weight, age)


def _without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)


def _per_question(maps: Tensor, index: Tensor | None) -> Tensor:
    # Unlike that of maps[index], the backward of index_select is reproducible on the CPU.
    return maps if index is None else maps.index_select(0, index)


def _normalize(rows: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return rows.div(norm.masked_fill(norm.to(sum_dtype(rows)) < 1e-12, math.inf))


def _mixed(keys: Tensor, guide: Tensor, index: Tensor | None) -> Tensor:
    return (_per_question(_normalize(keys), index) + _normalize(guide)[:, None]).relu()


def _guided_softmax(
    keys: Tensor, guide: Tensor, weight: Tensor, bias: Tensor, index: Tensor | None
) -> Tensor:
    query = F.linear(_mixed(keys, guide, index), weight, bias)
    return (query @ _per_question(keys, index).mT / math.sqrt(keys.shape[-1])).softmax(-1)


def _weigh(losses: Tensor, weight: Tensor | None, age: float | Tensor | None) -> WeightedLoss:
    constant = losses.detach()
    weights = torch.ones_like(constant) if weight is None else weight.detach().to(losses.dtype)
    if age is not None:
        age = (constant.new_zeros(()) + age).detach()
        paced = (1 - constant / age).clamp(min=0)
        weights = weights * paced.masked_fill(age <= 0, 0).masked_fill(age == math.inf, 1)
    return WeightedLoss((weights * losses).sum() / max(len(losses), 1), constant, weights)
