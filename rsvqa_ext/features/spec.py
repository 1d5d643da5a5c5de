"""What a run stores about its features."""

import msgspec

from rsvqa_ext.features.settings import FeatureSettings


class FeatureSpec(msgspec.Struct, frozen=True, kw_only=True):
    """All that it takes to make the same features again, on any machine."""

    backbone: str
    checkpoint: str | None  # where `backbone_weights` was
    weights: str  # a digest of the backbone's
    detector_weights: str | None  # and of the detector's
    settings: FeatureSettings
    size: tuple[int, int]  # (height, width) that pictures are resized to
    mean: tuple[float, ...]
    std: tuple[float, ...]
    map_shape: tuple[int, int, int]  # (channels, height, width)
    region_width: int | None
