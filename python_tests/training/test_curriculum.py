import math

import pytest
import torch

from python_tests.training import cases
from rsvqa_ext.errors import InputError
from rsvqa_ext.ops import weighted_cross_entropy
from rsvqa_ext.training import Curriculum
from rsvqa_ext.training.learner import Learner


def after(epochs, losses, *, warmup=15):
    curriculum = Curriculum(torch.tensor([1.0, 2.0, 9.0]), warmup=warmup)
    for _ in range(epochs):
        curriculum.observe(torch.tensor(losses))
        curriculum.step()
    return curriculum


def logits_with(losses):
    """Two-class logits whose cross-entropy against class 0 is `losses`."""
    chance = torch.tensor(losses).neg().exp()
    return torch.stack([chance, 1 - chance], 1).log().requires_grad_()


def weigh(curriculum, logits):
    target = torch.zeros(len(logits), dtype=torch.int64)
    return weighted_cross_entropy(logits, target, curriculum.weights, age=curriculum.age)


def test_difficulty_is_type_weight_times_normalised_length():
    difficulty = Curriculum.difficulty(torch.tensor([4, 8, 10, 5]), torch.tensor([1, 1, 3, 4.0]))
    assert difficulty.tolist() == pytest.approx([0.4, 0.8, 3.0, 2.0])


@pytest.mark.parametrize(
    ("threshold", "admitted"),
    [(0, [1, 0, 0, 0]), (0.3, [1, 1, 0, 0]), (0.62, [1, 1, 0, 1]), (1, [1, 1, 1, 1])],
)
def test_prior_admits_up_to_the_threshold(threshold, admitted):
    curriculum = Curriculum(torch.tensor([0.4, 0.8, 3.0, 2.0]), threshold=threshold)
    assert curriculum.weights.tolist() == admitted


def test_prior_admits_a_question_on_the_threshold():
    curriculum = Curriculum(Curriculum.difficulty(torch.arange(1, 12)), threshold=0.3)
    assert curriculum.weights.sum() == 4


def test_equally_hard_questions_are_all_admitted():
    assert Curriculum(torch.full((3,), 0.7)).weights.tolist() == [1, 1, 1]


def test_only_the_prior_acts_during_warmup():
    _, _, weights = weigh(after(14, [0.5, 2.5]), logits_with([0.3, 5.0, 0.1]))
    assert weights.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("epochs", "warmup", "age"), [(15, 15, 1.7), (30, 15, 1.9), (150, 15, 3.5), (3, 2, 1.8)]
)
def test_age_follows_equations_11_and_12(epochs, warmup, age):
    assert after(epochs, [0.5, 1.0, 2.5], warmup=warmup).age.item() == pytest.approx(age)


def test_weights_follow_equation_10():
    loss, _, weights = weigh(after(15, [0.5, 2.5]), logits_with([0.17, 2.0, 0.85]))
    assert weights.tolist() == pytest.approx([0.9, 0, 0.5], abs=1e-6)
    assert loss.item() == pytest.approx((0.9 * 0.17 + 0.5 * 0.85) / 3)


def test_extremes_span_the_batches_of_the_last_epoch_only():
    curriculum = after(1, [0.0, 100.0], warmup=2)
    for losses in ([2.0, 3.0], [], [1.0], [6.0, 4.0]):
        curriculum.observe(torch.tensor(losses))
    curriculum.step()
    assert curriculum.age.item() == pytest.approx(1 + 0.6 * 5)


def test_an_epoch_of_equal_losses_gives_every_question_weight_one():
    curriculum = after(15, [0.7, 0.7])
    assert curriculum.age == math.inf
    assert weigh(curriculum, logits_with([0.7] * 3))[2].tolist() == [1, 1, 1]


def test_a_batch_of_zero_weights_has_no_loss_and_no_gradient():
    logits = logits_with([2.0, 3.0, 4.0])
    loss, _, _ = weigh(after(15, [0.5, 2.5]), logits)
    loss.backward()
    assert loss == 0
    assert logits.grad.eq(0).all()


def test_state_dict_restores_the_schedule():
    restored = after(0, [])
    restored.load_state_dict(after(29, [0.0, 9.0]).state_dict())
    restored.observe(torch.tensor([0.5, 2.5]))
    restored.step()
    assert restored.age.item() == pytest.approx(1.9)


@pytest.mark.parametrize("setting", [{"warmup": 0}, {"threshold": 1.5}])
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Curriculum(torch.ones(2), **setting)


def test_the_age_lies_above_every_opinions_loss_once_the_pace_passes_one(tmp_path, monkeypatch):
    """An age from their mean would shut the worse opinion out of its mistakes for good."""
    records, accumulate = [], Learner.accumulate

    def recorded(*arguments):
        records.append(accumulate(*arguments))
        return records[-1]

    monkeypatch.setattr(Learner, "accumulate", recorded)
    epochs = cases.train(tmp_path, {"epochs": 7, "batch_size": 1000}).epochs()
    losses = records[5][0]
    assert losses.shape[0] == 2
    assert epochs[6].age == pytest.approx(losses.min() + 1.1 * (losses.max() - losses.min()))
