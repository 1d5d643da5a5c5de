"""From a backbone's name to a frozen network, ready for one device."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.features.batch_norm import fold_batch_norms
from rsvqa_ext.features.tiny_backbone import TinyBackbone

if TYPE_CHECKING:
    from rsvqa_ext.features.timm_backbone import TimmBackbone

# Maps normalised images of its `size` to (images, channels, height, width); has `mean` and `std`.
Backbone: TypeAlias = "TinyBackbone | TimmBackbone"


def load_backbone(name: str, checkpoint: Path | None, size: tuple[int, int]) -> Backbone:
    """In float32 on the CPU. Its own `size` is the nearest to `size` that it can take."""
    if name == "tiny":
        if checkpoint is not None:
            raise InputError("backbone 'tiny' has no weights: unset backbone_weights")
        return TinyBackbone(size)
    from rsvqa_ext.features.timm_backbone import TimmBackbone  # timm takes seconds to import

    return TimmBackbone(name, checkpoint, size).eval().requires_grad_(False)


def prepare(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """The same function in its fastest form: norms folded, channels-last, fused, in `dtype`."""
    probe = torch.linspace(-2, 2, 3 * backbone.size[0] * backbone.size[1]).mul(1e3).sin()
    folded = fold_batch_norms(backbone, probe.view(1, 3, *backbone.size))
    folded.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if folded is not backbone and _onednn_computes(device, dtype):
        from rsvqa_ext.features.residual_blocks import fuse_residual_blocks

        fuse_residual_blocks(folded)
    return folded


def fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Elsewhere it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(has.get("avx512_bf16") or has.get("amx_bf16"))


def _onednn_computes(device: torch.device, dtype: torch.dtype) -> bool:
    x86 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx2", False)
    native = dtype == torch.float32 or fast_bfloat16(device)
    return x86 and native and torch.backends.mkldnn.is_available()
