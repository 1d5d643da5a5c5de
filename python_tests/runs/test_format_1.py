"""Runs that release 0.1 stored. They are never written again: a change must keep them working."""

import json
import shutil
from pathlib import Path

import pytest

from rsvqa_ext import Trainer, load

STORED = Path(__file__).with_name("format_1")
RUNS = ["easy2hard", "jgrcan"]


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gives_the_answers_that_it_gave(name):
    expected = json.loads((STORED / "answers.json").read_text())[name]
    answers = load(STORED / name, device="cpu", quiet=True).predict(STORED / "questions.csv")
    assert [answer.answer for answer in answers] == expected["answers"]
    assert [a.confidence for a in answers] == pytest.approx(expected["confidences"], abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_still_knows_its_metrics_and_its_images(name, capsys):
    answerer = load(STORED / name, device="cpu")
    result = answerer.evaluate(STORED / "questions.csv", "val")
    assert result.overall_accuracy == max(epoch.val_accuracy for epoch in answerer.run.epochs())
    assert "trained or selected on" in capsys.readouterr().err


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / name)
    done = load(run).run.epochs()
    options = {"settings": {"epochs": len(done) + 1}, "resume": True, "quiet": True}
    *earlier, new = Trainer(STORED / "questions.csv", out=run, **options).fit()
    assert earlier == done
    assert new.loss == pytest.approx(done[-1].loss, rel=0.2)
    assert new.age > 0
