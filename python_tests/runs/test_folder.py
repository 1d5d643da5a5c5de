import json
import os
import shutil

import pytest

from python_tests.training import cases
from rsvqa_ext import InputError, load


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return cases.train(tmp_path_factory.mktemp("original"), {"epochs": 1}).path


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_two_files_are_enough_to_answer_anywhere(original, tmp_path, monkeypatch):
    image = cases.copy_scenes(tmp_path / "data").with_name("0000.png")
    expected = load(original).ask(image, "Is there a pond?")
    for name in ("run.json", "weights.safetensors"):
        shutil.copy(original / name, tmp_path)
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path / "another cache"))
    assert load(tmp_path).ask(image, "Is there a pond?") == expected


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_named(run, name, kept):
    os.truncate(run / name, int(kept * (run / name).stat().st_size))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load(run)


def test_a_loaded_run_outlives_its_files(run, tmp_path):
    answerer, image = load(run), cases.copy_scenes(tmp_path / "data").with_name("0000.png")
    expected = answerer.ask(image, "Is there a pond?")
    os.truncate(run / "weights.safetensors", 0)
    assert answerer.ask(image, "Is there a pond?") == expected


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        (["run.json"], "has no run.json"),
        (["weights.safetensors"], "weights.safetensors is missing"),
        (["weights.safetensors", "metrics.jsonl"], "has not finished an epoch"),
    ],
)
def test_a_missing_file_is_named(run, removed, message):
    for name in removed:
        (run / name).unlink()
    with pytest.raises(InputError, match=message):
        load(run)


def test_a_later_format_asks_for_an_upgrade(run):
    (run / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*upgrade"):
        load(run)


def test_a_new_run_never_overwrites_anothers_files(run):
    (run / "run.json").unlink()
    before = cases.contents(run)
    for resume in (False, True):
        with pytest.raises(InputError, match=r"already has a weights\.safetensors"):
            cases.train(run, resume=resume)
    assert cases.contents(run) == before
