"""Any timm model as a function from images to maps."""

import re
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.features.digests import tensors_digest

HEADS = ("head.", "fc_norm.")  # these come after the map, so a checkpoint may lack them
POSITIONS = re.compile("pos_embed|rel_pos|relative_position")  # resampled to suit the size


class TimmBackbone(nn.Module):
    """The last map of a convolutional network, or a transformer's patch tokens as one."""

    def __init__(self, name: str, checkpoint: Path | None, size: tuple[int, int]) -> None:
        super().__init__()
        self.model = _create(name, size, pretrained=checkpoint is None)
        self.size = _whole_patches(self.model, size)
        if self.size != size:
            self.model = _create(name, self.size, pretrained=checkpoint is None)
        if checkpoint is not None:
            _load_checkpoint(self.model, name, checkpoint)
        self.checkpoint = checkpoint
        self.mean: tuple[float, ...] = tuple(self.model.pretrained_cfg["mean"])
        self.std: tuple[float, ...] = tuple(self.model.pretrained_cfg["std"])

    def identity(self) -> str:
        """A digest of the weights, but not of resampled ones: their last bits vary by processor."""
        own = self.model.state_dict()
        weights = [tensor for name, tensor in own.items() if not POSITIONS.search(name)]
        if self.checkpoint is not None and len(weights) < len(own):
            saved = timm.models.load_state_dict(str(self.checkpoint))
            weights += [tensor for name, tensor in saved.items() if POSITIONS.search(name)]
        return tensors_digest(weights)

    def forward(self, images: Tensor) -> Tensor:
        output: Tensor = self.model.forward_features(images)
        if output.ndim == 3:  # (images, tokens, channels), class and register tokens first
            patches = output[:, getattr(self.model, "num_prefix_tokens", 0) :]
            rows = round((patches.shape[1] * self.size[0] / self.size[1]) ** 0.5)
            return torch.unflatten(patches, 1, (rows, -1)).permute(0, 3, 1, 2)
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return output.permute(0, 3, 1, 2) if channels_last else output


def _create(name: str, size: tuple[int, int], *, pretrained: bool) -> Any:
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=True)
        sized = {"img_size": size} if config and config.fixed_input_size else {}
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)  # type: ignore[arg-type]
    except Exception as error:  # timm and the hub's client raise many kinds
        raise InputError(
            f"backbone '{name}' could not be loaded ({error}). Give a name from "
            "timm.list_pretrained(); without a network, also set backbone_weights to a checkpoint"
        ) from error


def _whole_patches(model: nn.Module, size: tuple[int, int]) -> tuple[int, int]:
    """The nearest size at which a transformer leaves no edge of the image unseen."""
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    if not isinstance(patch, tuple):
        return size
    height, width = (
        max(1, round(side / step)) * step for side, step in zip(size, patch, strict=True)
    )
    return height, width


def _load_checkpoint(model: nn.Module, name: str, checkpoint: Path) -> None:
    if not checkpoint.is_file():
        raise InputError(f"backbone_weights: {checkpoint} is not a file")
    # An architecture's filter renames the keys of its original release, and resizes positions.
    adapt = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    try:
        keys = timm.models.load_checkpoint(model, str(checkpoint), strict=False, filter_fn=adapt)
    except Exception as error:  # torch, pickle and safetensors raise many kinds
        raise InputError(
            f"backbone_weights: {checkpoint} does not hold plain weights for '{name}' "
            f"({str(error)[:300]})"
        ) from error
    parts = {key.split(".")[0] for key in model.state_dict() if not key.startswith(HEADS)}
    # A deeper network of the same family has every key, and more in the same parts.
    for fault, found in (("lacks", keys.missing_keys), ("has", keys.unexpected_keys)):
        if wrong := [key for key in found if key.split(".")[0] in parts]:
            raise InputError(
                f"backbone_weights: {checkpoint} {fault} {len(wrong)} keys, such as '{wrong[0]}', "
                f"unlike '{name}'. Set backbone to the architecture that it was saved from"
            )
