"""What users wait for, from Python and from the command line, on generated scenes.

The backbone is the default one with random weights, which take the same time as trained
ones and need no network.
"""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import rsvqa_ext
from rsvqa_ext.data.readers.scenes import write_scenes
from rsvqa_ext.runs import load_recipe

SCENES = 120
QUESTION = "Is there a pond?"


@pytest.fixture(scope="module")
def table():
    return write_scenes(SCENES)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    weights = tmp_path_factory.mktemp("backbone") / "weights.pth"
    torch.save(timm.create_model(load_recipe().backbone).state_dict(), weights)
    return {"backbone_weights": str(weights), "epochs": 1, "min_updates": 1}


@pytest.fixture
def run(table, settings, device, tmp_path):
    rsvqa_ext.Trainer(
        table, out=tmp_path / "run", settings=settings, device=device, quiet=True
    ).fit()
    return tmp_path / "run"


@pytest.fixture
def new_image(tmp_path):
    """Gives files that no cache has seen."""
    paths = [tmp_path / f"{number}.png" for number in range(40)]
    for path in paths:
        Image.fromarray(np.random.default_rng().integers(256, size=(256, 256, 3), dtype="u1")).save(
            path
        )
    return iter(paths).__next__


@pytest.fixture
def both(race, device):
    """Times a Python call, and the command that does the same in a new process."""

    def time(job, call, command, **facts):
        def in_new_process():
            words = [sys.executable, "-m", "rsvqa_ext", *command(), "--device", device, "--quiet"]
            subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

        others = {"command line": in_new_process}
        race(call, {}, others=others, fewest_rounds=3, memory=False, kind="job", job=job, **facts)

    return time


@pytest.mark.parametrize("recipe", ["easy2hard", "jgrcan"])
def test_train(recipe, table, settings, both, device, tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    options = [f"--set={key}={value}" for key, value in settings.items()]

    def call():
        arguments = {"recipe": recipe, "settings": settings, "device": device, "quiet": True}
        return rsvqa_ext.Trainer(table, out=next(folders), **arguments).fit()

    call()  # fills the cache
    both(
        f"`train`: one epoch of `{recipe}`, with start-up and validation",
        call,
        lambda: ["train", table, "--out", next(folders), "--recipe", recipe, *options],
        units=table.read_text().count(",train\n"),
        unit="questions",
    )


def test_evaluate(run, table, both, device):
    answerer = rsvqa_ext.load(run, device=device, quiet=True)
    both(
        "`evaluate`, with the shuffled-image pass",
        lambda: answerer.evaluate(split="train"),
        lambda: ["evaluate", run, "--split", "train"],
        units=answerer.evaluate(split="train").questions,
        unit="questions",
    )


def test_predict(run, table, both, device, tmp_path):
    answerer, out = rsvqa_ext.load(run, device=device, quiet=True), tmp_path / "predictions.csv"
    both(
        "`predict`",
        lambda: answerer.predict(table, out),
        lambda: ["predict", run, table, "--out", out],
        units=len(answerer.predict(table)),
        unit="questions",
    )


def test_ask_about_a_new_image(run, new_image, both, device):
    answerer = rsvqa_ext.load(run, device=device, quiet=True)
    both(
        "`ask` about a new image",
        lambda: answerer.ask(new_image(), QUESTION),
        lambda: ["ask", run, new_image(), QUESTION],
    )


def test_ask_about_an_image_already_seen(run, new_image, both, device):
    answerer, image = rsvqa_ext.load(run, device=device, quiet=True), new_image()
    both(
        "`ask` about an image already seen",
        lambda: answerer.ask(image, QUESTION),
        lambda: ["ask", run, image, QUESTION],
    )
