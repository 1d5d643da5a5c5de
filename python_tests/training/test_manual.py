"""The examples of docs/python.md, in the page's order."""

import re
import shutil
from pathlib import Path

import timm
import torch

from python_tests.training import cases
from rsvqa_ext import load

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(cases.copy_scenes(tmp_path / "data", 6).parent)
    shutil.copy("0005.png", "tile.png")
    torch.manual_seed(0)
    torch.save(timm.create_model("resnet18").state_dict(), "my_resnet18.pth")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(example, names)

    assert len(cases.read_rows(Path("predictions.csv"))) == len(names["predictions"]) > 0
    assert names["model"](names["inputs"]).argmax(1).eq(names["target"]).float().mean() > 0.8

    # The run with its own backbone and model has learned, and needs nothing but its folder.
    Path("my_resnet18.pth").unlink()
    own = load(Path("own").rename(tmp_path / "moved"), model=names["BagOfWords"])
    assert own.ask("tile.png", "Is there a pond?") == names["answer"]
    assert own.manifest.features.mean == (0.34, 0.38, 0.41)
    assert own.run.epochs()[-1].loss < own.run.epochs()[0].loss
