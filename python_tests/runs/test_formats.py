"""Runs stored in each format. They are never written again: a change must keep them working."""

import json
import shutil
from pathlib import Path

import pytest

from rsvqa_ext import Trainer, load

HERE = Path(__file__).parent
TABLE = HERE / "format_1" / "questions.csv"
RUNS = ["format_1/easy2hard", "format_1/jgrcan", "format_2/easy2hard"]


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gives_the_answers_that_it_gave(name):
    expected = json.loads((HERE / name).with_name("answers.json").read_text())[Path(name).name]
    answers = load(HERE / name, device="cpu", quiet=True).predict(TABLE)
    assert [answer.answer for answer in answers] == expected["answers"]
    assert [a.confidence for a in answers] == pytest.approx(expected["confidences"], abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_still_knows_its_metrics_and_its_images(name, capsys):
    answerer = load(HERE / name, device="cpu")
    result = answerer.evaluate(TABLE, "val")
    assert result.overall_accuracy == max(epoch.val_accuracy for epoch in answerer.run.epochs())
    assert "trained or selected on" in capsys.readouterr().err


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes(name, tmp_path):
    run = shutil.copytree(HERE / name, tmp_path / "run")
    done = load(run).run.epochs()
    options = {"settings": {"epochs": len(done) + 1}, "resume": True, "quiet": True}
    *earlier, new = Trainer(TABLE, out=run, **options).fit()
    assert earlier == done
    assert new.loss == pytest.approx(done[-1].loss, rel=0.2)
    assert new.age > 0
