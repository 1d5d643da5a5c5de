"""Opening image files, PIL images and arrays as one kind of raster, and measuring it."""

import math
import os
import stat
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Interleaving
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.warp import transform

from rsvqa_ext.errors import InputError

MAX_PIXELS = 500_000_000
MAX_LENGTH = 100_000  # pixels along one side
MAX_BLOCK_BYTES = 1 << 30
PLAIN_FORMATS = ("GTiff", "JP2OpenJPEG", "PNG", "JPEG")  # none of these can point at other files
FORMATS = (*PLAIN_FORMATS, "VRT")
GDAL_ERRORS = (RasterioError, CPLE_BaseError)

_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # Listing 10,000 neighbours costs more than decoding.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # A cut JPEG would otherwise be filled with grey.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # That decoder does not notice a cut PNG.
    "GDAL_CACHEMAX": 256 << 20,
}
_RGBA = (ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha)
_DECLARED_COLOURS = {2: (ColorInterp.gray, ColorInterp.alpha), 3: _RGBA[:3], 4: _RGBA}
_PIL_MODES_KEPT = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")

# Most pictures have no georeference. A filter scoped to one call would not be thread-safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@contextmanager
def open_image(
    path: str | os.PathLike[str], formats: Sequence[str] = FORMATS
) -> Iterator[DatasetReader]:
    """A local file of any size whose content is in one of `formats` (GDAL's driver names)."""
    path = Path(path)
    require_file(path)
    if "VRT" in formats:
        vrt_sources(path)
    with rasterio.Env(**_GDAL_OPTIONS):
        try:
            # "@" lets the formats that have no EXIF orientation ignore the option.
            options = {"@APPLY_ORIENTATION": "YES"}
            raster = DatasetReader(path.absolute(), driver=list(formats), **options)
        except GDAL_ERRORS as error:
            raise InputError(
                f"{path} is damaged or is not an image; use GeoTIFF, JPEG 2000, PNG or JPEG"
            ) from error
        with raster:
            _check_layout(raster)
            yield raster


def check_image(path: str | os.PathLike[str]) -> None:
    """Refuses, from its header alone, a file that cannot be read as one picture."""
    with open_image(path) as raster:
        check_size(raster.name, raster.width, raster.height)


def _check_layout(raster: DatasetReader) -> None:
    if raster.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        raise InputError(f"{raster.name} takes its overviews from another file; save it again")
    if not raster.count or "complex" in raster.dtypes[0]:
        raise InputError(f"{raster.name} has no bands of real numbers; convert it")
    # The smallest read decodes a whole block.
    bands = raster.count if raster.interleaving == Interleaving.pixel else 1
    size = math.prod(raster.block_shapes[0]) * bands * np.dtype(raster.dtypes[0]).itemsize
    if size > MAX_BLOCK_BYTES:
        raise InputError(
            f"{raster.name} is stored in blocks of {size >> 20:,} MiB, and the limit is "
            f"{MAX_BLOCK_BYTES >> 20:,}; save it again as a tiled GeoTIFF"
        )


@contextmanager
def open_array(image: Image.Image | NDArray[Any]) -> Iterator[DatasetReader]:
    """A PIL image, or an array of shape (height, width) or (height, width, bands)."""
    array = _from_pil(image) if isinstance(image, Image.Image) else np.asarray(image)
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "uif":
        raise InputError(
            f"the image is an array of {array.dtype} with shape {array.shape}; "
            "give numbers of shape (height, width) or (height, width, bands)"
        )
    height, width, count = np.atleast_3d(array).shape
    check_size("the image", width, height)
    if count > max(4, height) and width > 4:
        raise InputError(
            f"the image's shape {array.shape} has its bands first; "
            "give (height, width, bands), as array.transpose(1, 2, 0) does"
        )
    dtype = np.dtype("float32") if array.dtype == np.float16 else array.dtype.newbyteorder("=")
    size = {"width": width, "height": height, "count": count}
    with rasterio.open("the image", "w+", driver="MEM", dtype=dtype.name, **size) as raster:
        raster.write(np.atleast_3d(array).transpose(2, 0, 1).astype(dtype, copy=False))
        if isinstance(image, np.ma.MaskedArray) and np.any(image.mask):
            raster.write_mask(~np.atleast_3d(image.mask).all(2))
        if isinstance(image, Image.Image) and count in _DECLARED_COLOURS:
            raster.colorinterp = _DECLARED_COLOURS[count]
        elif count == 4 and dtype == np.uint8 and array[..., 3].min() == 255:
            raster.colorinterp = _RGBA
        yield raster


def require_file(path: Path) -> os.stat_result:
    try:
        status = path.stat()
    except (FileNotFoundError, ValueError):
        raise InputError(f"image {path} not found") from None
    except OSError as error:
        raise InputError(f"image {path} cannot be read: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"image {path} is not a file")
    return status


def check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_LENGTH:
        raise InputError(
            f"{name} has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,} in all and "
            f"{MAX_LENGTH:,} a side; cut it into tiles"
        )


def ground_resolution(raster: DatasetReader) -> float | None:
    """Metres of ground per pixel at the centre, whatever the units of the projection."""
    sides = pixel_sides(raster)
    return None if sides is None else math.sqrt(math.prod(sides))


def pixel_sides(raster: DatasetReader) -> tuple[float, float] | None:
    """The height and width in metres of the centre pixel, which in degrees is not square."""
    crs = raster.crs
    if not crs or raster.transform.is_identity or not (crs.is_projected or crs.is_geographic):
        return None
    return _measure_pixel(crs, raster.transform[:6], raster.width / 2, raster.height / 2)


@lru_cache(maxsize=8)  # Every window of a scene asks again.
def _measure_pixel(
    crs: CRS, placement: tuple[float, ...], column: float, row: float
) -> tuple[float, float] | None:
    a, b, x, d, e, y = placement
    steps = [(column, row), (column + 1, row), (column, row + 1)]
    xs, ys = [a * i + b * j + x for i, j in steps], [d * i + e * j + y for i, j in steps]
    try:
        centre, right, below = np.transpose(transform(crs, "EPSG:4978", xs, ys, [0.0] * 3))
    except GDAL_ERRORS:  # The georeference is not a place on Earth.
        return None
    area = float(np.linalg.norm(np.cross(right - centre, below - centre)))
    width = float(np.linalg.norm(right - centre))
    return (area / width, width) if 0 < area < math.inf else None


def is_vrt(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<VRTDataset" in file.read(1024)


def vrt_sources(path: Path, parents: tuple[Path, ...] = ()) -> list[Path]:
    """Every file that a VRT draws on, through other VRTs too; none for any other format."""
    try:
        if not is_vrt(path):
            return []
        elements = list(ElementTree.parse(path).iter())
    except (OSError, ElementTree.ParseError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if path.resolve() in parents:
        raise InputError(f"{path} is its own source; build the VRT again")
    named = (e for e in elements if e.tag.lower() in ("sourcefilename", "sourcedataset"))
    sources: list[Path] = []
    for source in dict.fromkeys(_source_path(path, element) for element in named):
        if not source.is_file():
            raise InputError(f"{path}: its source {source} is not a local file; put it there")
        sources += [source, *vrt_sources(source, (*parents, path.resolve()))]
    return sources


def _source_path(vrt: Path, element: ElementTree.Element) -> Path:
    relative = any(key.lower() == "relativetovrt" and on != "0" for key, on in element.items())
    name = (element.text or "").strip()
    return vrt.resolve().parent / name if relative else Path(name).absolute()


def _from_pil(image: Image.Image) -> NDArray[Any]:
    check_size("the image", *image.size)
    try:
        upright = ImageOps.exif_transpose(image)
        return np.asarray(upright if image.mode in _PIL_MODES_KEPT else upright.convert("RGBA"))
    except OSError as error:
        raise InputError(f"the image is damaged: {error}") from error
