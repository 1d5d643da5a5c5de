"""What a set of images looks like, to tell when new ones are unlike the training images."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from rsvqa_ext.data.pixels import ALL_CLIPPED, Extent, Picture, Pixels, read_picture
from rsvqa_ext.errors import InputError

_SAMPLE = 64
_FAR = 2.0  # the factor beyond the training images' extremes that is worth a note
_MOSTLY_CLIPPED = 0.5


class Spread(msgspec.Struct, frozen=True):
    least: float
    median: float
    most: float


class ImageSummary(msgspec.Struct, frozen=True):
    resolution: Spread | None = None  # metres of ground per pixel
    brightness: Spread | None = None  # each picture's mean level where it has data, 0 to 255
    clipped: float = 0.0
    extent: Extent | None = None  # of the middle picture by area, which a map's tiles copy
    side: Spread | None = None  # metres: the root of the ground area that each picture covers

    def differences(self, other: "ImageSummary") -> list[str]:
        """A sentence for each way in which `other` lies far outside these, the training images."""
        scale = _far("ground resolution", self.resolution, other.resolution, "m per pixel")
        # Pictures are resized for the backbone, so a whole scene is as foreign as a coarse pixel.
        scale = scale or _far(
            "image's side", self.side, other.side, "m", "; rsvqa map cuts a scene to size"
        )
        brightness = _far(
            "brightness", self.brightness, other.brightness, "of 255", "; check bands and range"
        )
        return [*scale, *brightness, *other.remarks()]

    def remarks(self) -> list[str]:
        """What is doubtful about these images by themselves."""
        note = f"range turns {self.clipped:.0%} of the values black or white; check it"
        return [note] if self.clipped > _MOSTLY_CLIPPED else []


def _far(
    name: str, old: Spread | None, new: Spread | None, unit: str, advice: str = ""
) -> list[str]:
    if not (old and new) or old.least / _FAR <= new.median <= old.most * _FAR:
        return []
    found, least, most = (f"{float(f'{x:.3g}'):,g}" for x in (new.median, old.least, old.most))
    return [
        f"the {name} is {found} {unit}, far outside the training images' ({least} to {most}), "
        f"so answers may be unreliable{advice}"
    ]


def sample_pictures(paths: Sequence[Path], pixels: Pixels) -> Iterator[Picture]:
    """Up to 64 of the images, evenly spaced."""
    positions = np.linspace(0, len(paths) - 1, min(len(paths), _SAMPLE)).round().astype(int)
    return (read_picture(paths[position], pixels) for position in positions)


def summarise_pictures(pictures: Iterable[Picture]) -> ImageSummary:
    """Refuses a range that flattens the whole set; one cloudy tile among many is fine."""
    names, resolutions, levels, clipped, extents = [], [], [], [], []
    for picture in pictures:
        names.append(picture.name)
        resolutions += [picture.resolution] if picture.resolution else []
        extents += [picture.extent] if picture.extent else []
        if picture.nodata < 1:
            levels.append(float(picture.rgb.mean()) / (1 - picture.nodata))
            clipped.append(picture.clipped)
    if not names:
        return ImageSummary()
    subject = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
    share = float(np.mean(clipped)) if clipped else 0.0
    if share > ALL_CLIPPED:
        raise InputError(
            f"{subject}: range turns {share:.0%} of the values black or white; "
            "set range (--range) to the values that this imagery holds"
        )
    sides = [math.sqrt(math.prod(extent.metres)) for extent in extents if extent.metres]
    return ImageSummary(
        _spread(resolutions), _spread(levels or [0.0]), share, _middle(extents), _spread(sides)
    )


def _middle(extents: list[Extent]) -> Extent | None:
    known = [extent for extent in extents if extent.metres] or extents
    by_area = sorted(known, key=lambda extent: math.prod(extent.metres or extent.pixels))
    return by_area[len(by_area) // 2] if by_area else None


def _spread(values: list[float]) -> Spread | None:
    return Spread(min(values), float(np.median(values)), max(values)) if values else None
