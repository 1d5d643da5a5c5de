"""What every op's Python half shares: autograd, autocast and dropout's seed."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rsvqa_ext.ops.reference import sum_dtype

kernels = torch.ops.rsvqa

MOST_KEPT_BYTES = 64 << 20


def register(
    name: str,
    *,
    fake: Callable[..., Any],
    fake_backward: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[[Any, Tensor], Sequence[Tensor | None]],
) -> Callable[..., Any]:
    """Completes the ops `name` and `name`_backward of csrc/ops, and returns the first's caller.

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
    op = getattr(kernels, name).default

    # The registered autograd passes through the dispatcher twice, which at small sizes takes longer
    # than the kernel. So eager calls use the same two functions directly.
    def without_autograd(*inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*inputs)

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = without_autograd(*inputs)
        setup_context(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(first_derivative)}
    function: Any = type(name, (torch.autograd.Function,), methods)

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*inputs)
        return function.apply(*inputs) if torch.is_grad_enabled() else without_autograd(*inputs)

    return call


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


def keeps_probabilities(values: Tensor, *shape: int) -> bool:
    """Whether attention should store its softmax, which spares the CPU's backward a product."""
    small = math.prod(shape) * values.element_size() <= MOST_KEPT_BYTES
    return bool(values.is_cpu and torch.is_grad_enabled() and small)


def dropout_seed(dropout_p: float, device: torch.device) -> Tensor | None:
    # Drawn outside the op, or torch.compile would merge two calls on the same inputs.
    return torch.randint(2**63 - 1, (), device=device) if dropout_p > 0 else None
