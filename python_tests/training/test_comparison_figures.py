"""The statistics of a comparison, against figures worked out by other means."""

import statistics

import numpy as np
import pytest

from rsvqa_ext.data import Column
from rsvqa_ext.training.comparing import figures as module
from rsvqa_ext.training.comparing.figures import figures, interval

TYPES = Column.of(["presence", "count", "count"] * 8)
IMAGE = np.repeat(np.arange(8), 3)


def by_name(rows):
    return {(row.recipe, row.type or row.measure): row for row in rows}


def test_means_deviations_and_differences_by_hand():
    first, second = np.random.default_rng(0).integers(2, size=(2, 3, 24)).astype(float)
    rows = by_name(figures({"a": first, "b": second}, TYPES, IMAGE))
    measures = {
        "presence": lambda seed: 100 * seed[::3].mean(),
        "count": lambda seed: 50 * (seed[1::3].mean() + seed[2::3].mean()),
        "average": lambda seed: (measures["presence"](seed) + measures["count"](seed)) / 2,
        "overall": lambda seed: 100 * seed.mean(),
    }
    for name, measure in measures.items():
        ours, theirs = ([float(measure(seed)) for seed in runs] for runs in (second, first))
        assert rows["b", name].mean == pytest.approx(statistics.mean(ours))
        assert rows["b", name].deviation == pytest.approx(statistics.stdev(ours))
        assert rows["b", name].difference == pytest.approx(np.mean(ours) - np.mean(theirs))
        assert rows["a", name].difference is None


def test_with_alike_images_it_is_the_paired_t_interval_over_seeds():
    low, high = interval(np.array([1.0, 2, 3]), np.full(50, 2.0))
    assert (2 - low, high - 2) == pytest.approx([4.303 / 3**0.5] * 2, rel=0.02)


def test_with_alike_seeds_it_is_the_paired_t_interval_over_images():
    first, second = np.random.default_rng(1).integers(2, size=(2, 1, 24)).repeat(2, 1).astype(float)
    row = by_name(figures({"a": first, "b": second}, TYPES, IMAGE))["b", "overall"]
    gains = 100 * (second - first)[0].reshape(8, 3).mean(1)
    assert row.high - row.difference == pytest.approx(2.365 * gains.std(ddof=1) / 8**0.5, rel=0.02)


def test_equal_recipes_are_seldom_told_apart_despite_lucky_seeds_and_unequal_scenes(monkeypatch):
    monkeypatch.setattr(module, "DRAWS", 4000)
    monkeypatch.setattr(module, "_student", module._student.__wrapped__)
    random = np.random.default_rng(0)
    scene = np.repeat(np.arange(8), [500, 85, 65, 50, 40, 35, 30, 15])
    types, covered = Column.of([""] * len(scene)), 0

    def recipe():
        chance = 0.7 + random.normal(0, 0.03, (3, 1)) + random.normal(0, 0.05, 8)[scene]
        return (random.random(chance.shape) < chance).astype(float)

    for _ in range(200):
        row = figures({"a": recipe(), "b": recipe()}, types, scene)[-1]
        covered += row.low <= 0 <= row.high
    assert covered >= 186


def test_one_seed_or_one_image_of_a_type_gives_no_interval():
    scores = np.random.default_rng(0).integers(2, size=(2, 2, 24)).astype(float)
    one_seed = figures({"a": scores[0, :1], "b": scores[1, :1]}, TYPES, IMAGE)
    assert {(row.deviation, row.low) for row in one_seed} == {(None, None)}
    rare = Column.of(["rare", *["usual"] * 23])
    rows = figures({"a": scores[0], "b": scores[1]}, rare, IMAGE)
    assert [row.type or row.measure for row in rows if row.low is not None] == ["usual", "overall"]
