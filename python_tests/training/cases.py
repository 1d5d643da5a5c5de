"""Runs small enough to train in a fraction of a second."""

import csv
import shutil

import torch
from torch import nn

from rsvqa_ext import Trainer
from rsvqa_ext.data import write_scenes
from rsvqa_ext.runs import Run

TINY = {
    "scenes": 12,
    "backbone": "tiny",
    "features.size": 64,
    "features.grid": 2,
    "epochs": 3,
    "batch_size": 50,
    "min_updates": 1,
    "learning_rate": 0.01,
    "precision": "float32",
    "features.precision": "float32",
    "model.question.embedding": 8,
    "model.easy2hard.channels": 8,
    "model.easy2hard.gru": 8,
    "model.easy2hard.fusion": 16,
    "model.easy2hard.hidden": 16,
    "model.jgrcan.width": 8,
    "model.jgrcan.heads": 2,
    "model.jgrcan.layers": 1,
    "model.jgrcan.feed_forward": 8,
    "model.jgrcan.fusion": 8,
}
NO_DROPOUT = {"model.easy2hard.dropout": 0.0, "model.jgrcan.dropout": 0.0}
STEADY = NO_DROPOUT | {"learning_rate": 1e-3}  # so that rounding stays rounding


class Table(nn.Module):
    """Logits by a question's length: a model whose training is easily done again by hand."""

    def __init__(self, sizes):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(12, sizes.answers))

    def forward(self, batch):
        return self.logits.index_select(0, batch.lengths)


def train(out, settings=None, data=None, **options):
    """Trains on the CPU, and returns the run."""
    options = {"quiet": True, "device": "cpu", **options}
    Trainer(data, out=out, settings=TINY | (settings or {}), **options).fit()
    return Run(out)


def flags(settings=None):
    """The same settings for the command line."""
    pairs = (TINY | (settings or {})).items()
    return ["--device=cpu", *(f"--set={key}={str(value).lower()}" for key, value in pairs)]


def copy_scenes(folder, count=12):
    """A table of generated scenes that a test may change, beside their images."""
    shutil.copytree(write_scenes(count).parent, folder)
    return folder / "questions.csv"


def read_rows(table):
    with table.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(table, rows, columns=None):
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return table


def contents(folder):
    """Every file's bytes, to show that nothing was touched."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_identical(run, expected):
    """Bit for bit: best weights, last weights, optimiser, curriculum and every epoch's figures."""
    torch.testing.assert_close(run.weights(), expected.weights(), rtol=0, atol=0)
    torch.testing.assert_close(run.state().parts, expected.state().parts, rtol=0, atol=0)
    assert _figures(run) == _figures(expected)
    assert run.calibrated_weights()[1] == expected.calibrated_weights()[1]


def assert_alike(run, expected):
    """Equal but for rounding. The scale of the loss shows in the moments, not in the weights."""
    torch.testing.assert_close(_figures(run), _figures(expected), rtol=1e-4, atol=1e-5)
    ours, theirs = run.state().parts, expected.state().parts
    torch.testing.assert_close(ours["model"], theirs["model"], rtol=0, atol=2e-3)
    torch.testing.assert_close(ours["adam"], theirs["adam"], rtol=1e-2, atol=1e-5)


def _figures(run):
    return [
        (e.epoch, e.loss, e.weighted_loss, e.age or 0.0, e.val_accuracy, e.temperature)
        for e in run.epochs()
    ]
