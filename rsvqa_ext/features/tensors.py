"""The features of a few images, as the extractor makes them and the cache returns them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rsvqa_ext.models import Batch


@dataclass(frozen=True)
class Features:
    """One row per image. Regions and boxes are zero past an image's length."""

    maps: Tensor  # (images, channels, height, width), channels-last
    regions: Tensor | None = None  # (images, regions, region width)
    region_lengths: Tensor | None = None  # (images,) int64
    boxes: Tensor | None = None  # (images, regions, 4): left, top, right, bottom, from 0 to 1

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @staticmethod
    def concatenate(parts: Sequence["Features"]) -> "Features":
        """All the parts' rows, in order."""
        columns = [part.tensors() for part in parts]
        return Features(**{name: torch.cat([c[name] for c in columns]) for name in columns[0]})

    def to(
        self,
        device: torch.device | str,
        dtype: torch.dtype | None = None,
        *,
        non_blocking: bool = False,
    ) -> "Features":
        """The same features on another device; `dtype` is for the maps and regions."""
        moved = self._each(lambda tensor: tensor.to(device, non_blocking=non_blocking))
        if dtype is None:
            return moved
        regions = None if moved.regions is None else moved.regions.to(dtype)
        return replace(moved, maps=moved.maps.to(dtype), regions=regions)

    def select(self, numbers: Tensor) -> "Features":
        """A copy of some rows, in the given order."""
        # Unlike index_select, indexing keeps the maps channels-last.
        return self._each(lambda tensor: tensor[numbers])

    def batch(self, tokens: Tensor, lengths: Tensor, index: Tensor) -> Batch:
        """These images with questions about them."""
        return Batch(self.maps, tokens, lengths, index, self.regions, self.region_lengths)

    def _each(self, function: Callable[[Tensor], Tensor]) -> "Features":
        return Features(**{name: function(value) for name, value in self.tensors().items()})
