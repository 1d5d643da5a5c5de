"""What every model takes, and the sizes that it is built for."""

from dataclasses import dataclass
from typing import Any

import msgspec
import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """A few images with many questions each. Question `n` is about image `index[n]`."""

    maps: Tensor  # (images, channels, height, width), fastest channels-last
    tokens: Tensor  # (questions, positions) int64, padded on the right with 0
    lengths: Tensor  # (questions,) int64, each at least 1
    index: Tensor  # (questions,) int64, in any order
    regions: Tensor | None = None  # (images, regions, region width)
    region_lengths: Tensor | None = None  # (images,) int64, which may be 0

    def grid(self) -> Tensor:
        """The maps as (images, locations, channels), row by row; a view if channels-last."""
        return self.maps.permute(0, 2, 3, 1).flatten(1, 2)

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> "Batch":
        """The same batch on another device."""
        present = {name: value for name, value in vars(self).items() if value is not None}
        return Batch(
            **{name: value.to(device, non_blocking=non_blocking) for name, value in present.items()}
        )


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    """What the data and the features decide about a model's shape."""

    map_shape: tuple[int, int, int]  # (channels, height, width)
    region_width: int | None = None  # None without region features
    words: int  # every token is below this
    answers: int
    amounts: tuple[float | None, ...] = ()  # of each answer that is a number or a bin of numbers
    text_encoder: dict[str, Any] | None = None  # a Hugging Face configuration, if one is used
