"""Asking questions of every tile of a scene that is too large to hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from rsvqa_ext.data import Picture, open_image
from rsvqa_ext.data.pixels import Extent
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.answerer import Answer, Answerer
from rsvqa_ext.inference.tile_reading import Chunk, read_chunks
from rsvqa_ext.inference.tiling import Geometry, Place, Tiling

MIN_COVERAGE = 0.5
SAMPLE = 12  # tiles that are compared with the training images before the work begins
OVERVIEW_SIDE = 1000


class Tile(NamedTuple):
    row: int
    column: int
    outline: Geometry
    coverage: float  # the share of a whole tile that has data
    answers: list[Answer]  # one for each question


@dataclass(frozen=True, eq=False)
class SceneMap:
    """The answered tiles of a scene, row by row. Pairs are (height, width)."""

    scene: Path
    questions: list[str]
    tiles: list[Tile]
    pixels: tuple[int, int]  # a whole tile, in the scene's pixels
    metres: tuple[float, float]
    span: tuple[float, float]  # the scene, in tiles
    cut_short: int  # of `tiles`, by the scene's edge
    empty: int  # tiles left out as mostly nodata
    slivers: int  # tiles left out as mostly past the edge
    overview: Image.Image

    @property
    def summary(self) -> str:
        (height, width), (tall, wide) = self.pixels, self.metres
        tiles = f"{len(self.tiles):,} tile{'s' * (len(self.tiles) != 1)}"
        return (
            f"{tiles} of {width} x {height} pixels ({wide:,.0f} x {tall:,.0f} m), "
            f"{self.cut_short:,} of them cut short at the edge; "
            f"left out: {self.empty:,} mostly nodata, {self.slivers:,} mostly past the edge"
        )


def answer_scene(
    answerer: Answerer, scene: Path, questions: Sequence[str], side: int | None = None
) -> SceneMap:
    """The backbone sees each tile once, however many questions there are."""
    manifest, reporter = answerer.manifest, answerer.reporter
    if not questions:
        raise InputError("give at least one question")
    if manifest.features.settings.regions == "files":
        raise InputError(
            f"{answerer.run.path} reads its regions from files, which a scene's tiles do not "
            "have; train with features.regions set to pyramid or detector"
        )
    reporter.note(*answerer.question_notes(questions))
    trained = manifest.pictures.extent or Extent(manifest.features.size, None)
    with open_image(scene) as raster:
        tiling = Tiling.fit(raster, trained, side)
        if tiling.inside((0, 0)) < MIN_COVERAGE:
            raise _nothing_to_map(tiling)
        places = list(product(range(tiling.grid[0]), range(tiling.grid[1])))
        reporter.note(*_differences(answerer, tiling, places))
        overview = _Overview(tiling)
        tiles = _answer_tiles(answerer, tiling, questions, overview)
        slivers = sum(tiling.inside(place) < MIN_COVERAGE for place in places)
        if not tiles:
            raise _nothing_to_map(tiling)
        return SceneMap(
            scene=scene,
            questions=list(questions),
            tiles=tiles,
            pixels=tiling.step,
            metres=tiling.metres,
            span=tiling.span,
            cut_short=sum(tiling.inside((tile.row, tile.column)) < 1 for tile in tiles),
            empty=len(places) - len(tiles) - slivers,
            slivers=slivers,
            overview=overview.image,
        )


def _nothing_to_map(tiling: Tiling) -> InputError:
    raster, (height, width) = tiling.raster, tiling.step
    return InputError(
        f"{raster.name} ({raster.width:,} x {raster.height:,} pixels) has no tile of {width:,} x "
        f"{height:,} that is at least half data; use a larger scene, or a smaller tile (--tile)"
    )


def _differences(answerer: Answerer, tiling: Tiling, places: list[Place]) -> list[str]:
    chosen = np.random.default_rng(0).permutation(len(places))[:SAMPLE]
    sample = (tiling.read(places[number], answerer.pixels) for number in sorted(chosen))
    return answerer.picture_notes([picture for picture in sample if _covered(picture)])


def _covered(picture: Picture) -> bool:
    return 1 - picture.nodata >= MIN_COVERAGE


def _answer_tiles(
    answerer: Answerer, tiling: Tiling, questions: Sequence[str], overview: "_Overview"
) -> list[Tile]:
    def read(own: Tiling, place: Place) -> Picture:
        overview.add(place, picture := own.read(place, answerer.pixels))
        return picture

    reporter, tiles, done, total = answerer.reporter, list[Tile](), 0, math.prod(tiling.grid)
    reading = read_chunks(tiling, read, ahead=answerer.device.type != "cpu")
    with reading as chunks, reporter.bar("Mapping") as advance:
        for chunk in chunks:
            tiles += _answer(answerer, tiling, chunk, questions)
            before, done = done, done + len(chunk)
            if reporter.console.is_terminal:
                advance(done, total)
            elif _new_tenth(before, done, total):
                reporter.say(f"Mapping: {done:,} of {total:,} tiles")
    return sorted(tiles, key=lambda tile: (tile.row, tile.column))


def _answer(
    answerer: Answerer, tiling: Tiling, chunk: Chunk, questions: Sequence[str]
) -> list[Tile]:
    kept = {place: picture for place, picture in chunk.items() if _covered(picture)}
    if not kept:
        return []
    outlines = tiling.outlines(list(kept))
    answers = answerer.ask_all(answerer.prepare(list(kept.values())), questions)
    return [
        Tile(*place, outline, 1 - kept[place].nodata, its_answers)
        for place, outline, its_answers in zip(kept, outlines, answers, strict=True)
    ]


def _new_tenth(before: int, done: int, total: int) -> bool:
    return 10 * before // total < 10 * done // total and done < total


class _Overview:
    """A small copy of the scene, put together from the tiles so that nothing is read twice."""

    def __init__(self, tiling: Tiling) -> None:
        ground = np.multiply(tiling.span, tiling.metres)
        self.cell = np.multiply(tiling.metres, OVERVIEW_SIDE / ground.max())
        height, width = (math.ceil(side) for side in np.round(self.cell * tiling.span, 3))
        self.image = Image.new("RGB", (width, height))

    def add(self, place: Place, picture: Picture) -> None:
        corners = np.rint([self.cell * place, self.cell * np.add(place, 1)]).astype(int)
        (top, left), (bottom, right) = corners.tolist()
        if top < bottom and left < right:
            small = Image.fromarray(picture.rgb).resize(
                (right - left, bottom - top), Image.Resampling.BOX, reducing_gap=2
            )
            self.image.paste(small, (left, top))
