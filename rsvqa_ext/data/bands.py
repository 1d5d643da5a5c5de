"""Which of an image's bands are red, green and blue, where the file tells."""

import re

from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from rsvqa_ext.errors import InputError


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])")


# Sentinel-2's numbers, in its own spelling only: MODIS's b04 is green, and B3 is green on
# Landsat 8 and red on Landsat 7.
_COLOURS = {
    ColorInterp.red: _word("(?i:red(?!.edge))|B04"),
    ColorInterp.green: _word("(?i:green)|B03"),
    ColorInterp.blue: _word("(?i:blue)|B02"),
}
_SPECTRAL = _word("(?i:red|green|blue|nir[0-9]*|swir[0-9]*|infrared|B[0-9]{1,2}A?)")
_SOURCE_NAME = re.compile(r"([^/\\>]*)</SourceFilename>")


def declared_bands(raster: DatasetReader) -> tuple[int, ...]:
    """Red, green and blue by their names, else by their colour tags, else in the file's order."""
    names = [_band_name(raster, band) for band in raster.indexes]
    if len(names) >= 3 and len(set(names)) > 1:  # A mosaic's bands all come from one file.
        named = [_named(names, colour) for colour in _COLOURS]
        if all(len(found) == 1 for found in named):
            return tuple(found[0] for found in named)
        # GDAL tags any three 8-bit bands as red, green and blue, so names count for more.
        if any(map(_SPECTRAL.search, names[:3])):
            raise InputError(
                f"{raster.name} has the bands {', '.join(names[:16])}; set bands (--bands) to the "
                "positions of red, green and blue among them, counting from 1"
            )
    meanings = raster.colorinterp
    if all(colour in meanings for colour in _COLOURS):
        return tuple(meanings.index(colour) + 1 for colour in _COLOURS)
    bands = tuple(i for i, meaning in enumerate(meanings, 1) if meaning != ColorInterp.alpha)
    if len(bands) not in (1, 3):
        raise InputError(
            f"{raster.name} has {raster.count} bands and does not say which are red, green and "
            "blue; set bands (--bands), such as 4,3,2 for a Sentinel-2 stack"
        )
    return bands


def _named(names: list[str], colour: ColorInterp) -> list[int]:
    """The bands of that name, so "blue" before "coastal_blue"; else those that mention it."""
    exact = [band for band, name in enumerate(names, 1) if name.lower() == colour.name]
    return exact or [band for band, name in enumerate(names, 1) if _COLOURS[colour].search(name)]


def _band_name(raster: DatasetReader, band: int) -> str:
    """Its description, or in a VRT the name of the file that it comes from."""
    sources = raster.tags(band, ns="vrt_sources") if raster.driver == "VRT" else {}
    files = _SOURCE_NAME.findall(sources.get("source_0", ""))
    return str(raster.descriptions[band - 1] or "".join(files))
