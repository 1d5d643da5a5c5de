"""Cutting a georeferenced scene into tiles like those that a run was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rasterio.io import DatasetReader
from rasterio.warp import transform_geom
from rasterio.windows import Window

from rsvqa_ext.data.pixels import MAX_SIDE, Extent, Picture, Pixels, read_window
from rsvqa_ext.data.rasters import GDAL_ERRORS, pixel_sides
from rsvqa_ext.errors import InputError

Place = tuple[int, int]  # a tile's row and column
Geometry = dict[str, Any]  # as in GeoJSON

TOLERANCE = 0.05  # resolutions this close count as equal: resampling would only blur
MIN_SIDE = 16  # pixels of the scene
MAX_TILES = 1_000_000
DECIMALS = 8  # of a degree, which is about a millimetre


@dataclass(frozen=True, eq=False)
class Tiling:
    """A grid from the scene's first pixel. Pairs are (height, width)."""

    raster: DatasetReader
    step: tuple[int, int]  # a tile in pixels of the scene
    shape: tuple[int, int]  # a tile in pixels as it is read
    sides: tuple[float, float]  # a pixel of the scene in metres

    @classmethod
    def fit(cls, raster: DatasetReader, trained: Extent, side: int | None = None) -> "Tiling":
        """Tiles of `side` pixels, or else of as much ground as the training images showed."""
        sides = pixel_sides(raster)
        if sides is None:
            raise InputError(
                f"{raster.name} has no georeference (a coordinate system and a transform), so its "
                "tiles have no place on a map; give it one with gdal_translate or gdalwarp, or "
                "use `rsvqa ask`"
            )
        if side is not None and side < MIN_SIDE:
            raise InputError(f"tile is {side}; give at least {MIN_SIDE} pixels")
        step = (side, side) if side else _matching_step(trained, sides)
        if min(step) < MIN_SIDE:
            raise InputError(
                f"{raster.name} has {sides[1]:.3g} m per pixel, so one of this run's tiles would "
                f"be {step[1]} x {step[0]} pixels; use a finer scene, or set tile (--tile)"
            )
        read = np.minimum(step, trained.pixels)
        height, width = np.ceil(read / max(1, read.max() / MAX_SIDE)).astype(int).tolist()
        tiling = cls(raster, step, (height, width), sides)
        if math.prod(tiling.grid) > MAX_TILES:
            raise InputError(
                f"{raster.name} would make {math.prod(tiling.grid):,} tiles, and the limit is "
                f"{MAX_TILES:,}; map it in parts, or set a larger tile (--tile)"
            )
        return tiling

    @property
    def grid(self) -> tuple[int, int]:
        rows, columns = self.span
        return math.ceil(rows), math.ceil(columns)

    @property
    def span(self) -> tuple[float, float]:
        """The scene's size in tiles."""
        return self.raster.height / self.step[0], self.raster.width / self.step[1]

    @property
    def metres(self) -> tuple[float, float]:
        return self.step[0] * self.sides[0], self.step[1] * self.sides[1]

    def window(self, place: Place) -> Window:
        """Cut short where the scene ends."""
        whole = Window(place[1] * self.step[1], place[0] * self.step[0], *self.step[::-1])
        return whole.crop(self.raster.height, self.raster.width)

    def inside(self, place: Place) -> float:
        """The share of a whole tile that lies in the scene."""
        window = self.window(place)
        return float(window.height * window.width / math.prod(self.step))

    def read(self, place: Place, pixels: Pixels) -> Picture:
        """What lies past the edge counts as nodata, so that every tile keeps the same scale."""
        window, (height, width) = self.window(place), self.shape
        rows = max(1, round(window.height * height / self.step[0]))
        columns = max(1, round(window.width * width / self.step[1]))
        picture = read_window(self.raster, pixels, window, (rows, columns))
        rgb = np.zeros((height, width, 3), np.uint8)
        rgb[:rows, :columns] = picture.rgb
        return replace(
            picture,
            rgb=rgb,
            nodata=1 - (1 - picture.nodata) * self.inside(place),
            resolution=math.sqrt(math.prod(self.metres) / (height * width)),
            extent=Extent(self.step, self.metres),
        )

    def outlines(self, places: Sequence[Place]) -> list[Geometry]:
        """In longitude and latitude, anticlockwise, and in two parts across the antimeridian."""
        squares = [{"type": "Polygon", "coordinates": [self._ring(place)]} for place in places]
        try:
            outlines = transform_geom(self.raster.crs, "EPSG:4326", squares, precision=DECIMALS)
        except GDAL_ERRORS as error:
            raise InputError(
                f"{self.raster.name} has tiles that are not on Earth ({error}); "
                "check its georeference"
            ) from error
        return [_anticlockwise(outline) for outline in outlines]

    def _ring(self, place: Place) -> list[tuple[float, float]]:
        (top, bottom), (left, right) = self.window(place).toranges()
        a, b, x, d, e, y = self.raster.transform[:6]
        corners = (left, top), (left, bottom), (right, bottom), (right, top), (left, top)
        return [(a * i + b * j + x, d * i + e * j + y) for i, j in corners]


def _matching_step(trained: Extent, sides: tuple[float, float]) -> tuple[int, int]:
    if trained.metres is None:
        return trained.pixels
    height, width = (
        pixels if abs(side * pixels / metres - 1) <= TOLERANCE else round(metres / side)
        for pixels, metres, side in zip(trained.pixels, trained.metres, sides, strict=True)
    )
    return height, width


def _anticlockwise(outline: Geometry) -> Geometry:
    def turned(ring: Sequence[Sequence[float]]) -> list[Sequence[float]]:
        x, y = (np.array(ring) - ring[0]).T
        return list(ring if x[:-1] @ y[1:] > y[:-1] @ x[1:] else reversed(ring))

    whole = outline["type"] == "Polygon"
    parts = [outline["coordinates"]] if whole else outline["coordinates"]
    rings = [[turned(ring)] for ring, *_ in parts]
    return {"type": outline["type"], "coordinates": rings[0] if whole else rings}
