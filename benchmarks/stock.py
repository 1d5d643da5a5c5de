"""The fastest ways that we know to compute each op in stock PyTorch, under the ops' signatures."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rsvqa_ext.ops import WeightedLoss, reference
from rsvqa_ext.ops.examples import Example


class Groups:
    """Lays rows out as (groups, most rows, ...), to meet each image's maps in one batched product.

    A group is an image, padded if need be. With `gathered` it is one question, with a copy of its
    image. This is worked out once, outside the timings.
    """

    def __init__(self, index: Tensor | None, images: int, gathered: bool = False) -> None:
        self.index, self.slots, self.most = index if gathered else None, None, 1
        if index is None or gathered:
            return
        before = F.one_hot(index, images).cumsum(0).gather(1, index[:, None])[:, 0] - 1
        self.most = int(before.max()) + 1
        self.size, slots = images * self.most, index * self.most + before
        if not torch.equal(slots, torch.arange(self.size, device=index.device)):
            self.slots = slots

    def maps(self, maps: Tensor) -> Tensor:
        return maps if self.index is None else maps.index_select(0, self.index)

    def group(self, rows: Tensor) -> Tensor:
        if self.slots is not None:
            rows = rows.new_ones(self.size, *rows.shape[1:]).index_copy(0, self.slots, rows)
        return rows.unflatten(0, (-1, self.most))

    def ungroup(self, grouped: Tensor) -> Tensor:
        rows = grouped.flatten(0, 1)
        return rows if self.slots is None else rows.index_select(0, self.slots)


def grid_sample(input: Tensor, theta: Tensor, *, index: Tensor | None = None) -> Tensor:
    # Coordinates in bfloat16 would be off by most of a pixel, so stock has to sample in float32.
    maps = input.float() if index is None else input.float().index_select(0, index)
    grid = F.affine_grid(theta, [*maps.shape], align_corners=False)
    return F.grid_sample(maps, grid, align_corners=False).to(input.dtype)


def _interpolation(theta: Tensor, axis: int, size: int) -> Tensor:
    """(crops, size, size): an upright crop's weight on each pixel along one axis."""
    pixels = torch.arange(size, device=theta.device)
    position = theta[:, axis, axis, None] * ((2 * pixels + 1) / size - 1) + theta[:, axis, 2, None]
    return (1 - (((position + 1) * size - 1)[..., None] / 2 - pixels).abs()).relu()


def matrix_sample(input: Tensor, theta: Tensor, *, index: Any, groups: Groups) -> Tensor:
    height, width = input.shape[2:]
    rows, columns = _interpolation(theta, 1, height), _interpolation(theta, 0, width)
    weights = rows[:, :, None, :, None] * columns[:, None, :, None, :]
    weights = groups.group(weights.to(input.dtype).flatten(3)).flatten(1, 3)
    sampled = weights @ groups.maps(input.flatten(2).mT)
    return groups.ungroup(sampled.unflatten(1, (-1, height, width))).permute(0, 3, 1, 2)


def separable_sample(input: Tensor, theta: Tensor, *, index: Tensor | None) -> Tensor:
    maps = input if index is None else input.index_select(0, index)
    rows, columns = (_interpolation(theta, 1 - i, maps.shape[2 + i]).to(maps.dtype) for i in (0, 1))
    across = (maps.flatten(1, 2) @ columns.mT).view(maps.shape)
    return torch.einsum("nyh,nchx->ncyx", rows, across)


def separable_pool(input: Tensor, theta: Tensor, *, index: Any, groups: Groups) -> Tensor:
    rows, columns = (_interpolation(theta, 1 - i, input.shape[2 + i]).mean(1) for i in (0, 1))
    weights = (rows[:, :, None] * columns[:, None]).flatten(1).to(input.dtype)
    return groups.ungroup(groups.group(weights) @ groups.maps(input.flatten(2).mT))


def _mixed(keys: Tensor, guide: Tensor, groups: Groups) -> Tensor:
    keys, guide = groups.maps(F.normalize(keys, dim=2)), groups.group(F.normalize(guide, dim=1))
    return (keys[:, None] + guide[:, :, None]).relu_()  # (groups, rows, locations, channels)


def folded_attention(
    keys: Tensor,
    values: Tensor,
    guide: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    index: Any,
    pool: bool,
    groups: Groups,
) -> Tensor:
    locations, channels = keys.shape[1:]
    offsets, projected = groups.maps(keys @ bias)[:, None], groups.maps(keys @ weight)
    mixed, scale = _mixed(keys, guide, groups).flatten(1, 2), 1 / math.sqrt(channels)
    weights = torch.baddbmm(offsets, mixed, projected.mT, beta=scale, alpha=scale).softmax(2)
    if pool:
        return groups.ungroup(weights.unflatten(1, (-1, locations)).mean(2) @ groups.maps(values))
    return groups.ungroup((weights @ groups.maps(values)).unflatten(1, (-1, locations)))


def shared_locator(
    keys: Tensor, guide: Tensor, weight: Tensor, bias: Tensor, *, index: Any, groups: Groups
) -> Tensor:
    # One product with a block-diagonal matrix beats copying `mixed` into a part for each crop.
    own = torch.eye(len(weight), device=weight.device)[:, None, None, :, None]
    blocks = (weight[:, :, :, None] * own).flatten(2).flatten(0, 1).to(keys.dtype)
    located = _mixed(keys, guide, groups).flatten(2) @ blocks.T
    return groups.ungroup(located).unflatten(1, bias.shape) + bias


def sdpa(
    query: Tensor, key: Tensor, value: Tensor, *, key_lengths: Tensor | None = None, **options: Any
) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, _mask(key, key_lengths), **options)


def product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    key_lengths: Tensor | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    scores, mask = query @ key.mT / math.sqrt(key.shape[3]), _mask(key, key_lengths)
    scores = scores if mask is None else scores.where(mask, -math.inf)
    return F.dropout(scores.softmax(3), dropout_p) @ value


def _mask(key: Tensor, lengths: Tensor | None) -> Tensor | None:
    if lengths is None:
        return None
    return torch.arange(key.shape[2], device=key.device) < lengths[:, None, None, None]


def residual_layer_norm(
    input: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, *, dropout_p: float = 0.0
) -> Tensor:
    total = residual + F.dropout(input, dropout_p)
    if not total.is_cpu:  # mixed dtypes are faster on the CPU, and CUDA does not take them
        weight, bias = weight.to(total.dtype), bias.to(total.dtype)
    return F.layer_norm(total, weight.shape, weight, bias)


def cross_entropy(logits: Tensor, target: Tensor, weight: Tensor, *, age: float) -> WeightedLoss:
    return _weigh(F.cross_entropy(logits.float(), target, reduction="none"), weight, age)


def binary_cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor, *, age: float
) -> WeightedLoss:
    each = F.binary_cross_entropy_with_logits(logits.float(), target, reduction="none")
    return _weigh(each.sum(1), weight, age)


def _weigh(losses: Tensor, weight: Tensor, age: float) -> WeightedLoss:
    weights = weight * (1 - losses.detach() / age).clamp(min=0)
    return WeightedLoss((weights * losses).mean(), losses.detach(), weights)


def forms(example: Example) -> dict[str, Callable[..., Any]]:
    """The forms that suit these arguments. The first is the one that `torch.compile` is given."""

    def grouped(name: str, function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
        index, images = example.options["index"], len(next(iter(example.values.values())))
        found = {name: partial(function, groups=(groups := Groups(index, images)))}
        if groups.slots is not None:
            found[f"{name}, gathered"] = partial(function, groups=Groups(index, images, True))
        return found

    match example.op:
        case "affine_sample" if not is_upright(example):
            return {"grid_sample": grid_sample}
        case "affine_sample":
            small = example.values["input"].shape[2:].numel() <= 256
            matrix = grouped("matrix", matrix_sample) if small else {}
            return {"grid_sample": grid_sample, "separable": separable_sample, **matrix}
        case "affine_pool":
            return grouped("separable", separable_pool)
        case "cross_modal_attention":
            return grouped("folded", folded_attention)
        case "locate_crops":
            return grouped("shared", shared_locator)
        case "attention":
            return {"products": product_attention, "sdpa": sdpa}
        case "residual_layer_norm":
            return {"eager": residual_layer_norm}
        case "weighted_cross_entropy":
            return {"eager": cross_entropy}
        case "weighted_binary_cross_entropy":
            return {"eager": binary_cross_entropy}
    return {"eager": getattr(reference, example.op)}


def is_upright(example: Example) -> bool:
    theta = example.sums.get("theta")
    return theta is not None and not (theta[:, 0, 1].any() or theta[:, 1, 0].any())


def via_float32(function: Callable[..., Any], example: Example) -> Callable[..., Any]:
    """`function` on widened inputs: the way where bfloat16 has no hardware."""

    def widened(**arguments: Any) -> Any:
        result = function(**arguments | {name: arguments[name].float() for name in example.values})
        return result if example.op == "locate_crops" else result.bfloat16()

    return widened
