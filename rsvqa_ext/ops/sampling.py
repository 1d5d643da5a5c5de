"""Bilinear sampling of affine crops, and their means."""

from typing import Any, get_args

import torch
from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.backend import has_kernels
from rsvqa_ext.ops.reference import PaddingMode
from rsvqa_ext.ops.registration import as_sums, kernels, register

PADDING_MODES = get_args(PaddingMode)  # in the order of the kernels' enum


def affine_sample(
    input: Tensor,
    theta: Tensor,
    size: tuple[int, int] | None = None,
    *,
    index: Tensor | None = None,
    align_corners: bool = False,
    padding_mode: PaddingMode = "zeros",
) -> Tensor:
    """Bilinear `grid_sample(input[index], affine_grid(theta, ...))`, with no grid in memory.

    `input` is (images, C, H, W) and `theta` (N, 2, 3). The result is (N, C, *size), by default of
    the input's size, in the input's memory format.
    """
    return _sample(input, theta, size, index, align_corners, padding_mode, pool=False)


def affine_pool(
    input: Tensor,
    theta: Tensor,
    size: tuple[int, int] | None = None,
    *,
    index: Tensor | None = None,
    align_corners: bool = False,
    padding_mode: PaddingMode = "zeros",
) -> Tensor:
    """`affine_sample(...).mean((2, 3))`, of shape (N, C), without the sampled maps."""
    return _sample(input, theta, size, index, align_corners, padding_mode, pool=True)


def _sample(
    input: Tensor,
    theta: Tensor,
    size: tuple[int, int] | None,
    index: Tensor | None,
    align_corners: bool,
    padding_mode: PaddingMode,
    pool: bool,
) -> Tensor:
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {PADDING_MODES}, not {padding_mode!r}")
    if input.dim() != 4:
        raise ValueError(f"input must have shape (images, C, H, W), not {tuple(input.shape)}")
    if size is not None and len(size) != 2:
        raise ValueError(f"size must be the output's (height, width), not {size}")
    if not has_kernels(input):
        return (reference.affine_pool if pool else reference.affine_sample)(
            input, theta, size, index=index, align_corners=align_corners, padding_mode=padding_mode
        )
    height, width = input.shape[2:] if size is None else size
    padding, layout = PADDING_MODES.index(padding_mode), reference.is_channels_last(input)
    result: Tensor = _op(
        input, as_sums(theta, input), index, height, width, padding, align_corners, layout, pool
    )
    return result


def _maps(input: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=layout)


def _fake(input: Tensor, theta: Tensor, index: Tensor | None, *options: Any) -> Tensor:
    height, width, _, _, channels_last, pool = options
    shape = theta.shape[0], input.shape[1]
    return input.new_empty(shape) if pool else _maps(input, (*shape, height, width), channels_last)


def _fake_backward(grad: Tensor, input: Tensor, theta: Tensor, *options: Any) -> tuple[Tensor, ...]:
    channels_last, _, for_input, for_theta = options[-4:]
    return (
        _maps(input, (input.shape[0] if for_input else 0, *input.shape[1:]), channels_last),
        theta.new_empty(theta.shape[0] if for_theta else 0, 2, 3),
    )


def _save(ctx: Any, output: Tensor, *inputs: Any) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _backward(ctx: Any, grad: Tensor) -> list[Tensor | None]:
    wanted = ctx.needs_input_grad[:2]
    grads = kernels.affine_sample_backward.default(grad, *ctx.saved_tensors, *ctx.options, *wanted)
    return [one if needed else None for one, needed in zip(grads, wanted, strict=True)]


_op = register(
    "affine_sample", fake=_fake, fake_backward=_fake_backward, save=_save, backward=_backward
)
