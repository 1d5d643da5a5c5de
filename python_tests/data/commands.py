"""The command line, run in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from rsvqa_ext.apps.cli import main

SMALL = {
    "backbone": "tiny",
    "features.size": 128,
    "epochs": 1,
    "batch_size": 100,
    "learning_rate": 0.003,
    "model.question.embedding": 32,
    "model.easy2hard.channels": 32,
    "model.easy2hard.gru": 64,
    "model.easy2hard.fusion": 128,
    "model.easy2hard.hidden": 64,
    "model.easy2hard.dropout": 0.0,
}


class Printed(NamedTuple):
    out: str
    err: str


def run(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    assert stopped.value.code == status, err.getvalue()
    return Printed(out.getvalue(), " ".join(err.getvalue().split()))


def result(*arguments):
    return json.loads(run(*arguments, "--json").out)


def train(out, *arguments, **settings):
    """A small model on the tiny backbone."""
    flags = (f"--set={key}={value}" for key, value in (SMALL | settings).items())
    run("train", *arguments, "--out", out, "--device=cpu", *flags)
    return out
