"""The one path from an image's bands and values to the RGB picture that a backbone sees."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rsvqa_ext.data.bands import declared_bands
from rsvqa_ext.data.rasters import (
    FORMATS,
    GDAL_ERRORS,
    check_size,
    open_array,
    open_image,
    pixel_sides,
)
from rsvqa_ext.errors import InputError

MAX_SIDE = 2048
ALL_CLIPPED = 0.95
ImageSource: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[Any]


class Pixels(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Which bands and values make the picture. `None` leaves it to the file, if that tells."""

    bands: tuple[int, ...] | None = None  # red, green and blue, or one grey band; the first is 1
    range: tuple[float, float] | None = None  # the values shown as black and as white

    def __post_init__(self) -> None:
        if self.bands is not None and (len(self.bands) not in (1, 3) or min(self.bands) < 1):
            raise InputError(
                f"bands is {list(self.bands)}; give three (red, green, blue) or one (grey), "
                "counting from 1"
            )
        if self.range is not None and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise InputError(f"range is {list(self.range)}; give two numbers, the lower first")


class Extent(msgspec.Struct, frozen=True):
    """How much of its source a picture shows, as (height, width)."""

    pixels: tuple[int, int]
    metres: tuple[float, float] | None  # on the ground


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: NDArray[np.uint8]  # (height, width, 3), black where there is no data
    resolution: float | None  # metres of ground per pixel of the source
    nodata: float  # the share of pixels without data
    clipped: float  # the share of the other pixels' values that the range flattens
    name: str
    extent: Extent | None = None


def read_picture(image: ImageSource, pixels: Pixels, formats: Sequence[str] = FORMATS) -> Picture:
    """The whole of a file in one of `formats`, a PIL image or an array."""
    if isinstance(image, str | os.PathLike):
        opened = open_image(image, formats)
    else:
        opened = open_array(image)
    with opened as raster:
        return read_window(raster, pixels, Window(0, 0, raster.width, raster.height))


def read_window(
    raster: DatasetReader, pixels: Pixels, window: Window, shape: tuple[int, int] | None = None
) -> Picture:
    """A window inside an open image, at (height, width) `shape` or at its own up to `MAX_SIDE`."""
    (top, bottom), (left, right) = np.round(window.toranges(), 6)
    if not (0 <= top < bottom <= raster.height and 0 <= left < right <= raster.width):
        raise InputError(f"{window} does not lie inside {raster.name}; cut it at the edge")
    height, width = max(1, round(window.height)), max(1, round(window.width))
    check_size(raster.name, width, height)
    reduction = max(1.0, max(height, width) / MAX_SIDE)
    shape = shape or (math.ceil(height / reduction), math.ceil(width / reduction))
    bands = pixels.bands or declared_bands(raster)
    if max(bands) > raster.count:
        raise InputError(
            f"{raster.name} has {raster.count} band(s), but bands is {list(bands)}; "
            "set bands (--bands) to this file's red, green and blue"
        )
    paletted = len(bands) == 1 and raster.colorinterp[bands[0] - 1] == ColorInterp.palette
    smooth = Resampling.average if shape[0] < height else Resampling.bilinear
    values, valid = _read(raster, bands, window, shape, Resampling.nearest if paletted else smooth)
    if paletted:
        rgb, clipped = _look_up(raster.colormap(bands[0]), values[0], valid), 0.0
    else:
        limits = _value_range(raster, pixels, values, valid)
        rgb, clipped = _stretch(values, valid, *limits)
        if clipped > ALL_CLIPPED and len(bands) == 3:
            _check_unit(raster.name, values[:, valid], limits)
        if raster.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":  # as scanners write
            rgb = 255 - rgb
    nodata = 1 - int(np.count_nonzero(valid)) / valid.size
    planes = np.broadcast_to(rgb * valid if nodata else rgb, (3, *shape))
    sides = pixel_sides(raster)
    resolution = None if sides is None else math.sqrt(math.prod(sides))
    extent = Extent((height, width), sides and (height * sides[0], width * sides[1]))
    return Picture(np.stack(list(planes), -1), resolution, nodata, clipped, raster.name, extent)


def _read(
    raster: DatasetReader,
    bands: tuple[int, ...],
    window: Window,
    shape: tuple[int, int],
    resampling: Resampling,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Values (bands, height, width), and where they are data."""
    types = {raster.dtypes[band - 1] for band in bands}
    if len(types) > 1 or "complex" in min(types):
        raise InputError(
            f"{raster.name} has bands of type {' and '.join(sorted(types))}; "
            "convert them to one real type"
        )
    flags = raster.mask_flag_enums[bands[0] - 1]
    # GDAL tags the fourth of four 8-bit bands as alpha even when it is near infrared.
    alpha_is_data = MaskFlags.alpha in flags and raster.count in bands
    masked = MaskFlags.all_valid not in flags and not alpha_is_data
    where = {"window": window, "out_shape": (len(bands), *shape)}
    try:
        values = raster.read(bands, resampling=resampling, **where)
        valid = raster.read_masks(bands, **where).any(0) if masked else np.ones(shape, bool)
    except GDAL_ERRORS as error:
        cause = error.__cause__ or error
        raise InputError(f"{raster.name} is damaged; replace it ({cause})") from error
    if values.dtype.kind == "f":
        valid &= np.isfinite(values).all(0)
    elif values.dtype.kind == "u" and not masked and (len(bands) == 3 or values.itemsize > 1):
        valid &= values.any(0)  # Sentinel-2 and Landsat fill with 0, and do not declare it.
    return values, valid


def _value_range(
    raster: DatasetReader, pixels: Pixels, values: NDArray[Any], valid: NDArray[np.bool_]
) -> tuple[float, float]:
    if values.dtype == np.uint8:
        if pixels.range is None:
            return 0, 2 ** int(raster.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8)) - 1
        if pixels.range[1] > 2 * 255:
            raise InputError(
                f"{raster.name} is 8-bit, but range is {list(pixels.range)}, which would leave it "
                "dark; set range (--range) to 0,255"
            )
    if pixels.range is None:
        data = values[:, valid]
        found = f" from {data.min():g} to {data.max():g}" if data.size else ""
        raise InputError(
            f"{raster.name} holds {values.dtype} values{found} and does not say which are black "
            "and white; set range (--range), such as 1000,4000 for Sentinel-2 Level-2A"
        )
    return pixels.range


def _check_unit(name: str, data: NDArray[Any], limits: tuple[float, float]) -> None:
    """Cloud can flatten a tile too, but not by the factor between reflectances and counts."""
    typical, white = float(np.median(data)), limits[1]
    if (0 < typical < 1 and white >= 100) or (typical >= 100 and white <= 2):
        raise InputError(
            f"{name} holds values around {typical:.4g}, but range is {list(limits)}, which is in "
            "another unit; set range (--range) to the values that it holds"
        )


def _stretch(
    values: NDArray[Any], valid: NDArray[np.bool_], low: float, high: float
) -> tuple[NDArray[np.uint8], float]:
    """Values as 8-bit levels, and the share of the data that the range flattens."""
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values, 0.0
    data = np.where(valid, values, 0).astype(np.float64)
    levels = np.rint((data - low) * (255 / (high - low)))
    # Reflectances of 0 to 1 lie inside a range of 0 to 3000, and are all black none the less.
    flattened = ((levels < 0) | (levels > 255) | (levels == 0) & (data != low)) & valid
    clipped = np.count_nonzero(flattened) / max(1, len(values) * int(np.count_nonzero(valid)))
    return levels.clip(0, 255).astype(np.uint8), float(clipped)


def _look_up(
    palette: dict[int, tuple[int, ...]], indices: NDArray[Any], valid: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """A palette's colours (3, height, width). Its transparent entries are taken out of `valid`."""
    rgba = np.array([palette[i] for i in range(len(palette))], np.uint8).T
    colours: NDArray[np.uint8] = rgba.take(indices, axis=1, mode="clip")
    valid &= colours[3] > 0
    return colours[:3]
