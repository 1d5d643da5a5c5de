"""What every op's Python half shares: autograd, autocast and dropout's seed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rsvqa_ext.ops.reference import sum_dtype

kernels = torch.ops.rsvqa


def register(
    name: str,
    *,
    fake: Callable[..., Any],
    fake_backward: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[[Any, Tensor], Sequence[Tensor | None]],
) -> None:
    """Completes the ops `name` and `name`_backward of csrc/ops.

    Only an op's first output has a gradient. `save(ctx, output, *inputs)` keeps what `backward`
    needs, which returns the gradients of the leading inputs.
    """

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
        save(ctx, output, *inputs)

    def first_derivative(ctx: Any, grad: Tensor | None, *unused: None) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"{name} has no second derivative (create_graph=True); rsvqa_ext.ops.reference does"
            )
        grads = () if grad is None else backward(ctx, grad)
        return *grads, *[None] * (len(ctx.needs_input_grad) - len(grads))

    torch.library.register_fake(f"rsvqa::{name}", fake)
    torch.library.register_fake(f"rsvqa::{name}_backward", fake_backward)
    torch.library.register_autograd(f"rsvqa::{name}", first_derivative, setup_context=setup_context)


def like(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Contiguous tensors of the same shapes and dtypes, as most gradients are."""
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors)


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors as autocast would hand them to a matrix product."""
    device = tensors[0].device.type
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(
        tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor
        for tensor in tensors
    )


def as_sums(tensor: Tensor, values: Tensor) -> Tensor:
    """A floating-point `tensor` in the dtype of the sums over `values`."""
    dtype = sum_dtype(values)
    return tensor if tensor.dtype == dtype or not tensor.is_floating_point() else tensor.to(dtype)


def dropout_seed(dropout_p: float, device: torch.device) -> Tensor | None:
    # Drawn outside the op, or torch.compile would merge two calls on the same inputs.
    return torch.randint(2**63 - 1, (), device=device) if dropout_p > 0 else None


def as_rows(tensor: Tensor) -> Tensor:
    """(..., columns) as (rows, columns)."""
    return tensor.flatten(0, -2) if tensor.dim() > 1 else tensor[None]
