"""Generated scenes: small map-like tiles, with questions that only the picture can answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIDE = 128
PLOT = 32  # A scene is 4 x 4 plots, each empty or holding one object.
KINDS = ("building", "pond", "forest", "field")
CORNERS = ("top left", "top right", "bottom left", "bottom right")
_MOST = 3  # objects of one kind
_GROUND = {False: (150, 176, 112), True: (150, 150, 156)}  # by whether the scene is urban


class Fact(NamedTuple):
    question: str
    answer: str
    type: str


@dataclass(frozen=True, eq=False)
class Scene:
    urban: bool
    plots: NDArray[np.int64]  # (4, 4): positions in `KINDS`, or -1

    def count(self, kind: str, corner: str | None = None) -> int:
        plots = self.plots
        if corner is not None:
            row, column = divmod(CORNERS.index(corner), 2)
            plots = plots[2 * row : 2 * row + 2, 2 * column : 2 * column + 2]
        return int(np.count_nonzero(plots == KINDS.index(kind)))


def lay_out(random: np.random.Generator) -> Scene:
    counts = random.choice(_MOST + 1, len(KINDS), p=[0.4, 0.2, 0.2, 0.2])
    plots = np.full((SIDE // PLOT) ** 2, -1)
    plots[: counts.sum()] = np.repeat(np.arange(len(KINDS)), counts)
    return Scene(bool(random.integers(2)), random.permutation(plots).reshape(SIDE // PLOT, -1))


def paint(scene: Scene, random: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), _GROUND[scene.urban])
    pen = ImageDraw.Draw(picture)
    # Faint specks keep two scenes with one layout, such as empty ones, from being the same file.
    specks = random.integers(SIDE, size=16).tolist()
    pen.point(specks, fill=tuple(level - 8 for level in _GROUND[scene.urban]))
    for road in range(PLOT, SIDE, PLOT) if scene.urban else ():
        pen.line((road, 0, road, SIDE), fill=(225, 225, 225), width=2)
        pen.line((0, road, SIDE, road), fill=(225, 225, 225), width=2)
    for row, column in np.argwhere(scene.plots >= 0).tolist():
        left, top = (np.array([column, row]) * PLOT + random.integers(3, 6, 2)).tolist()
        _paint_object(pen, KINDS[scene.plots[row, column]], left, top)
    return picture


def _paint_object(pen: ImageDraw.ImageDraw, kind: str, left: int, top: int) -> None:
    right, bottom = left + 23, top + 23
    if kind == "building":
        pen.rectangle((left, top, right, bottom), fill=(214, 48, 40))
        pen.rectangle((left, top + 12, right, bottom), fill=(176, 32, 32))
    elif kind == "pond":
        pen.ellipse((left - 1, top - 1, right + 1, bottom + 1), fill=(24, 88, 224))
    elif kind == "forest":
        for x, y in ((6, 6), (17, 6), (6, 17), (17, 17)):
            pen.circle((left + x, top + y), 7, fill=(8, 72, 24))
    else:
        pen.rectangle((left, top, right, bottom), fill=(252, 224, 48))
        for furrow in range(top + 3, bottom, 6):
            pen.line((left, furrow, right, furrow), fill=(216, 176, 24))


def ask_about(scene: Scene, random: np.random.Generator) -> Iterator[Fact]:
    """Comparisons and corners come in pairs of a yes and a no, so that the words tell nothing."""
    yield Fact(
        "Is it a rural or an urban area?", "urban" if scene.urban else "rural", "rural_urban"
    )
    for kind in KINDS:
        count = scene.count(kind)
        yield Fact(f"Is there a {kind}?", "yes" if count else "no", "presence")
        yield Fact(f"How many {kind}s are there?", str(count), "count")
        held = [corner for corner in CORNERS if scene.count(kind, corner)]
        empty = [corner for corner in CORNERS if corner not in held]
        for answer, corners in (("yes", held), ("no", empty)) if held else ():
            yield Fact(f"Is there a {kind} in the {random.choice(corners)}?", answer, "position")
    ordered = [(a, b) for a, b in permutations(KINDS, 2) if scene.count(a) > scene.count(b)]
    for more, fewer in random.permutation(ordered)[:3] if ordered else ():
        word = random.choice(["more", "fewer"])
        first, second = (more, fewer) if word == "more" else (fewer, more)
        yield Fact(f"Are there {word} {first}s than {second}s?", "yes", "comp")
        yield Fact(f"Are there {word} {second}s than {first}s?", "no", "comp")
