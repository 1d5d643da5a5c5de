"""Georeferenced tiles, and runs on them that are small but tell one tile from another."""

import math

import numpy as np
import rasterio
from PIL import Image
from rasterio.transform import Affine

from python_tests.training import cases as training
from rsvqa_ext.data import write_scenes

SIDE = 256
QUESTIONS = ["Is there a pond?", "How many fields are there?"]
AWKWARD = '<img src=x onerror="document.title=1"> **a** $x^{$ $$y$$ ${1+1} {{value}} =SUM(A1) &amp;'
AWKWARD_NAME = "<b>$x^{$ =1+1 {{a}}"

RADIUS = 6378137
UTM = "EPSG:32631", Affine(10, 0, 600_000, 0, -10, 5_800_020)
# As RSVQA-LR's: at this latitude 16.3 units are 10 m.
MERCATOR = "EPSG:3857", Affine(16.3, 0, 560_000, 0, -16.3, 6_830_000)


def unproject(x, y):
    """Web Mercator to longitude and latitude, by the textbook."""
    return math.degrees(x / RADIUS), math.degrees(math.atan(math.sinh(y / RADIUS)))


def paint(number, side=SIDE):
    with Image.open(write_scenes(12).with_name(f"{number % 12:04d}.png")) as image:
        return np.array(image.resize((side, side), Image.Resampling.NEAREST))


def mosaic(tiles, columns):
    rows = [np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
    return np.vstack(rows)


def write(path, rgb, place=MERCATOR, **options):
    height, width, count = rgb.shape
    layout = {"crs": place[0], "transform": place[1], "dtype": rgb.dtype, **options}
    with rasterio.open(path, "w", "GTiff", width, height, count, **layout) as file:
        file.write(rgb.transpose(2, 0, 1))
    return path


def write_table(folder, name="{}.tif", change=dict):
    folder.mkdir()
    rows = training.read_rows(write_scenes(12))
    for number in range(12):
        write(folder / name.replace("{}", str(number)), paint(number))
    named = [row | {"image": name.replace("{}", str(int(row["image"][:4])))} for row in rows]
    return training.write_rows(folder / "questions.csv", list(map(change, named)))


def train(out, table, settings=None, **options):
    return training.train(out, {"features.size": 128, **(settings or {})}, table, **options).path


def assert_same_answers(found, expected):
    """`found` holds dictionaries, and `expected` holds `Answer`s."""
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours["question"], ours["answer"]) == (theirs.question, theirs.answer)
        assert abs(ours["confidence"] - theirs.confidence) < 2e-6


def assert_distinct(answers):
    """Or else answers about the wrong images would pass for the right ones."""
    assert np.diff(sorted(answer.confidence for answer in answers)).min() > 4e-6
