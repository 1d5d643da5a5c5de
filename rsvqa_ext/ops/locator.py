"""The locator of Easy-to-Hard's spatial transformer (Yuan et al. 2022, eq. 5 and 6)."""

from torch import Tensor

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.backend import has_kernels
from rsvqa_ext.ops.registration import as_sums, autocast, kernels, like, register


def locate_crops(
    keys: Tensor, guide: Tensor, weight: Tensor, bias: Tensor, *, index: Tensor | None = None
) -> Tensor:
    """Four numbers per crop, each a linear function of that crop's share of `mixed`'s channels.

    `keys`, `guide` and `mixed` are those of `cross_modal_attention`. `weight` is
    (crops, 4, L, C / crops) and `bias` (crops, 4). The result is (N, crops, 4), at least float32.
    """
    if not has_kernels(keys):
        return reference.locate_crops(keys, guide, weight, bias, index=index)
    result: Tensor = _op(*autocast(keys, guide), as_sums(weight, keys), as_sums(bias, keys), index)
    return result


_op = register(
    "locate_crops",
    fake=lambda keys, guide, weight, bias, index: bias.new_empty(guide.shape[0], *bias.shape),
    fake_backward=lambda grad, *inputs: like(*inputs[:4]),
    save=lambda ctx, output, *inputs: ctx.save_for_backward(*inputs),
    backward=lambda ctx, grad: kernels.locate_crops_backward.default(grad, *ctx.saved_tensors),
)
