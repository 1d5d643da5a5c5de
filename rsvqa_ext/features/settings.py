"""The `[features]` table of a recipe."""

from typing import Annotated, Literal

import msgspec

MAX_SIZE = 2048

Positive = Annotated[float, msgspec.Meta(gt=0)]


class FeatureSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a picture becomes a map and regions."""

    # The side that pictures are resized to; "native" keeps the first training image's.
    size: Annotated[int, msgspec.Meta(ge=16, le=MAX_SIZE)] | Literal["native"] = 256
    grid: Annotated[int, msgspec.Meta(ge=1)] | None = None  # larger maps are pooled to this side
    mean: tuple[float, float, float] | None = (
        None  # RGB, of values from 0 to 1; else the backbone's
    )
    std: tuple[Positive, Positive, Positive] | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    regions: Literal["none", "pyramid", "detector", "files"] = "none"
    pyramid: tuple[Annotated[int, msgspec.Meta(ge=1)], ...] = (1, 2, 3)  # boxes a side, by level
    detector: str = "fasterrcnn_resnet50_fpn"  # torchvision's name, or a Hugging Face one
    min_score: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.7
    max_regions: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50
    region_files: str | None = None  # a TSV file, or a folder of TSV or .npz files

    def __post_init__(self) -> None:
        if (self.regions == "files") != (self.region_files is not None):
            raise ValueError("regions = 'files' and region_files go together: set both or neither")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if not all(abs(value) <= 2 for value in values or ()):
                raise ValueError(f"{name} is for values from 0 to 1: divide by 255")
        if self.regions == "pyramid" and not 0 < self.region_slots <= self.max_regions:
            raise ValueError(
                f"pyramid has {self.region_slots} boxes: give 1 to max_regions ({self.max_regions})"
            )

    @property
    def region_slots(self) -> int:
        """The number of regions that every image is padded to."""
        if self.regions == "pyramid":
            return sum(side * side for side in self.pyramid)
        return 0 if self.regions == "none" else self.max_regions
