"""Self-paced learning gives wrong training answers less say."""

import numpy as np

from python_tests.training import cases
from rsvqa_ext import Trainer
from rsvqa_ext.training.learner import Learner
from rsvqa_ext.training.preparing import SCENE_SETTINGS

SETTINGS = SCENE_SETTINGS | {"epochs": 12}  # otherwise the default recipe


def test_a_corrupted_fifth_of_the_answers_weighs_less_than_the_rest(tmp_path, monkeypatch):
    table = cases.copy_scenes(tmp_path / "data", 300)
    rows = cases.read_rows(table)
    training = [row for row in rows if row["split"] == "train"]
    types = np.array([row["type"] for row in training])
    answers = {kind: {r["answer"] for r in training if r["type"] == kind} for kind in set(types)}
    random = np.random.default_rng(0)
    corrupted = random.permutation(len(training)) < len(training) / 5
    for row in np.array(training)[corrupted]:  # to a wrong answer that suits the question
        row["answer"] = random.choice(sorted(answers[row["type"]] - {row["answer"]}))

    outcomes, train_epoch = [], Learner.train_epoch

    def recorded(*arguments):
        outcomes.append(train_epoch(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(Learner, "train_epoch", recorded)
    cases.write_rows(table, rows)
    Trainer(table, out=tmp_path / "run", settings=SETTINGS, device="cpu", quiet=True).fit()

    def gap(weights, among=True):
        """How far the corrupted answers' mean weight is below the others', in standard errors."""
        clean, wrong = weights[~corrupted & among], weights[corrupted & among]
        error = np.sqrt(clean.var() / len(clean) + wrong.var() / len(wrong))
        return (clean.mean() - wrong.mean()) / error

    first, last = outcomes[0].weights, outcomes[-1].weights
    print(f"corrupted {last[corrupted].mean():.3f}, others {last[~corrupted].mean():.3f}")
    assert abs(gap(first)) < 3  # The prior cannot tell them apart.
    assert gap(last) > 5
    assert all(gap(last, types == kind) > 3 for kind in ("presence", "count", "rural_urban"))
