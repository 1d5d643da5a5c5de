"""Users' images through `train` and `ask`."""

import subprocess
import sys

import numpy as np
import pytest
import rasterio
from PIL import Image

from python_tests.data.commands import result, run, train
from python_tests.data.files import (
    HEADER,
    UTM,
    write_csv,
    write_level_2a,
    write_raster,
    write_vast_png,
)

ONE_CELL = {"features.size": 32, "epochs": 40, "val_split": "none"}
QUESTION = "Which colour is it?"
COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}


def tile(colour, seed=0):
    """The left edge has no data."""
    picture = COLOURS[colour] + np.random.default_rng(seed).integers(-40, 40, (32, 32, 3))
    picture[:, :4] = 0
    return picture.astype(np.uint8)


def write_tiles(folder, write):
    """A table of tiles, each saved by `write(name, picture)`."""
    rows = [
        [write(f"tile{seed}", tile(colour, seed)), QUESTION, colour]
        for seed, colour in enumerate([*COLOURS] * 4, 1)
    ]
    return write_csv(folder / "tiles.csv", [HEADER, *rows])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On 8-bit GeoTIFFs at 10 m."""
    folder = tmp_path_factory.mktemp("colours")
    table = write_tiles(folder, lambda name, rgb: write_raster(folder / f"{name}.tif", rgb, **UTM))
    return train(folder / "run", table, **ONE_CELL)


@pytest.mark.parametrize("colour", COLOURS)
def test_a_level_2a_scene_gets_the_answer_of_its_8_bit_picture(trained, tmp_path, colour):
    Image.fromarray(tile(colour)).save(tmp_path / "a.png")
    scene = write_level_2a(tmp_path, tile(colour))
    assert "set range (--range)" in run("ask", trained, scene, QUESTION, status=2).err
    answers = result("ask", trained, scene, QUESTION, "--range=1000,3550")
    assert answers == result("ask", trained, tmp_path / "a.png", QUESTION)
    assert answers[0]["answer"] == colour


def test_bands_and_range_are_stored_in_the_run(tmp_path):
    def write_stack(name, rgb):
        stack = np.dstack([rgb[..., 1], rgb[..., ::-1], rgb[..., 1]]).astype(np.uint16) * 10
        return write_raster(tmp_path / f"{name}.tif", stack)

    table, out = write_tiles(tmp_path, write_stack), tmp_path / "run"
    assert "set bands (--bands)" in run("train", table, "--out", out, status=2).err
    train(out, table, "--bands=4,3,2", "--range=0,2550", **ONE_CELL)
    new, plain = write_stack("new", tile("red")), write_raster(tmp_path / "a.tif", tile("red"))
    answers = result("ask", out, new, QUESTION)
    assert answers[0]["answer"] == "red"
    assert "but bands is [4, 3, 2]" in run("ask", out, plain, QUESTION, status=2).err
    assert result("ask", out, plain, QUESTION, "--bands=1,2,3", "--range=0,255") == answers


def test_an_image_unlike_the_training_images_is_answered_with_a_note(trained, tmp_path):
    def notes(picture, metres):
        place = {**UTM, "transform": rasterio.Affine(metres, 0, 500_000, 0, -metres, 5_800_000)}
        return run("ask", trained, write_raster(tmp_path / "a.tif", picture, **place), QUESTION).err

    assert notes(tile("red"), 10) == ""
    assert "ground resolution is 0.15 m per pixel" in notes(tile("red"), 0.15)
    assert "brightness" in notes(tile("red") // 8, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_a_vast_image_is_refused_under_a_memory_cap_before_torch_is_loaded(trained, tmp_path):
    script = """
import atexit, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
atexit.register(lambda: print("torch" in sys.modules))
from rsvqa_ext.apps.cli import main
main(sys.argv[1:])
"""
    image = write_vast_png(tmp_path / "vast.png", 100_000, 100_000)
    command = [sys.executable, "-c", script, "ask", trained, image, QUESTION]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "False\n")
    assert "vast.png has 100,000 x 100,000 pixels, and the limit is" in done.stderr
