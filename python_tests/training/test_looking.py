"""CGA's attention and CST's crops go to the corner that a question names.

`pytest -s` prints the figures that docs/ablations.md gives.
"""

import numpy as np
import pytest
import torch

from python_tests.training import cases
from rsvqa_ext import Trainer, load
from rsvqa_ext.data.generated import CORNERS, KINDS, Scene, paint
from rsvqa_ext.training.preparing import SCENE_SETTINGS

QUESTIONS = [f"What is in the {corner}?" for corner in CORNERS]
TRAINING, UNSEEN = 300, 50
PAPER = {"model.easy2hard.mixed_gain": 1, "model.easy2hard.key_norm": False}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Each corner of a scene holds one object, in any of its four plots."""
    folder, random, rows = tmp_path_factory.mktemp("corners"), np.random.default_rng(0), []
    for number in range(TRAINING + UNSEEN):
        plots, name = np.full((4, 4), -1), f"{number}.png"
        split = "train" if number < TRAINING else "test"
        for corner, question in enumerate(QUESTIONS):
            row, column = 2 * np.array(divmod(corner, 2)) + random.integers(2, size=2)
            plots[row, column] = kind = random.integers(len(KINDS))
            rows.append(
                {"image": name, "question": question, "answer": KINDS[kind], "split": split}
            )
        paint(Scene(bool(random.integers(2)), plots), random).save(folder / name)
    return cases.write_rows(folder / "questions.csv", rows)


def shares(scenes, out, settings):
    """Of the attention and of the crops, (corner asked about, corner looked at), on new scenes."""
    settings = SCENE_SETTINGS | {"val_split": None} | settings
    Trainer(scenes, out=out, settings=settings, device="cpu", quiet=True).fit()
    run = load(out, device="cpu", quiet=True)
    images = (scenes.with_name(f"{TRAINING + number}.png") for number in range(UNSEEN))
    looked = [run.model.explain(run.batch(run.see(image).features, QUESTIONS)) for image in images]
    grid = torch.stack([one.grid for one in looked]).mean(0)
    attention = grid.view(4, 2, 2, 2, 2).sum((2, 4)).flatten(1)
    start, end = torch.stack([one.crops for one in looked]).split(2, dim=3)
    edges = torch.tensor([0, 0.5, 1]).clamp(start[..., None], end[..., None])
    across, down = edges.diff().unbind(3)
    area = (down[..., None] * across[..., None, :]).flatten(3).sum((0, 2))
    crops = area / area.sum(1, keepdim=True)
    accuracy = run.evaluate().overall_accuracy
    print(f"{accuracy:.1f}%, attention {attention.trace() / 4:.2f}, crops {crops.trace() / 4:.2f}")
    return accuracy, attention, crops


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.release) for n in (1, 2))])
def test_attention_and_crops_follow_the_question(scenes, tmp_path, seed):
    accuracy, *parts = shares(scenes, tmp_path, {"seed": seed})
    assert accuracy >= 95
    for share in parts:  # A model that ignored the question would give 0.25.
        assert (share.diag() > share.mean(0)).all()
        assert share.diag().mean() > 0.5


@pytest.mark.release
@pytest.mark.parametrize("seed", range(3))
def test_without_the_gain_and_the_norm_the_crops_move_less(scenes, tmp_path, seed):
    *_, default = shares(scenes, tmp_path / "default", {"seed": seed})
    *_, faint = shares(scenes, tmp_path / "faint", PAPER | {"seed": seed})
    assert faint.diag().mean() < default.diag().mean() - 0.1
