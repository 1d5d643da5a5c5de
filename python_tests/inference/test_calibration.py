"""Confidence is the chance of being right."""

import numpy as np
import pytest
import torch

from python_tests.data import commands
from python_tests.training import cases
from rsvqa_ext import load
from rsvqa_ext.data import read_picture
from rsvqa_ext.inference import calibration, scores
from rsvqa_ext.inference.explaining import explain_answer
from rsvqa_ext.runs import best_epoch

CANDIDATES = calibration.TEMPERATURES.float()


def fit(logits, right, sigmoid=False):
    odds = calibration.log_odds(logits, sigmoid, CANDIDATES)
    return calibration.best_temperature(calibration.log_loss(odds, right))


@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize("temperature", [0.5, 1, 5])
def test_a_known_temperature_is_recovered(temperature, sigmoid):
    torch.manual_seed(0)
    logits = 2 * torch.randn(10_000, 6)
    chance = (logits.sigmoid() if sigmoid else logits.softmax(1)).amax(1)
    found = fit(logits * temperature, chance.bernoulli(), sigmoid)
    assert found == pytest.approx(temperature, rel=0.07)


def test_many_answers_are_worked_through_in_parts(monkeypatch):
    monkeypatch.setattr(calibration, "WORKING_SIZE", 1000)
    logits = torch.randn(7, 30, generator=torch.Generator().manual_seed(0))
    expected = torch.stack([(logits / t).softmax(1).amax(1) for t in CANDIDATES], 1)
    torch.testing.assert_close(calibration.log_odds(logits, False, CANDIDATES).sigmoid(), expected)


def test_without_evidence_the_temperature_stays_near_1():
    assert fit(torch.ones(5, 1), torch.tensor([1.0, 0, 1, 1, 0])) == 1
    assert 0.7 < fit(torch.tensor([[2.0, 0.0]]), torch.ones(1)) < 1


def test_the_calibration_error_by_hand():
    confidence = np.array([1.0, 0.95, 0.55, 0.55, 0.55], np.float32)
    expected = 2 / 5 * (97.5 - 50) + 3 / 5 * (200 / 3 - 55)
    error = scores.calibration_error(confidence, np.array([1.0, 0, 1, 1, 0]))
    assert error == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_a_run_answers_with_the_temperature_that_fits_its_kept_weights(tmp_path, loss):
    run = cases.train(tmp_path, {"loss": loss, "learning_rate": 0.03})
    answerer = load(tmp_path, device="cpu", quiet=True)
    fitted = answerer.temperature
    assert fitted == best_epoch(run.epochs()).temperature != 1

    def examine(temperature):
        answerer.temperature = temperature
        found = answerer.examine(split="val")
        hit = np.where(found.scores, found.choices.confidence, 1 - found.choices.confidence)
        return np.log(temperature) ** 2 / 2 - np.log(hit).sum(), found

    (colder, _), (warmer, other), (least, found) = map(examine, np.array([0.8, 1.25, 1]) * fitted)
    assert least < min(colder, warmer)
    assert (other.choices.classes == found.choices.classes).all()

    image, question = found.questions.images[0], found.questions.text[0]
    logits = answerer.model(answerer.batch(answerer.see(image).features, [question]))[0] / fitted
    shares = logits.softmax(0) if loss == "cross_entropy" else logits.sigmoid()
    expected = pytest.approx(shares.max().item(), abs=1e-5)
    assert found.choices.confidence[0] == expected
    assert answerer.ask(image, question).confidence == expected
    explained = explain_answer(answerer, read_picture(image, answerer.pixels), question)
    assert explained.answer.confidence == expected


def test_a_run_without_validation_data_says_that_it_is_not_calibrated(tmp_path, capsys):
    cases.train(tmp_path, {"train_splits": ["train", "val"], "epochs": 1}, quiet=False)
    assert "confidence is not calibrated" in capsys.readouterr().err
    result = commands.result("evaluate", tmp_path)
    assert result["temperature"] is None
    line = commands.run("evaluate", tmp_path).out.splitlines()[-1]
    assert f"{result['calibration_error']:.2f}%  (the run's confidence is not calibrated)" in line
