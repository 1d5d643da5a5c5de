"""From every question's score under every recipe and seed to means, differences and intervals."""

import math
from collections.abc import Mapping
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data import Column
from rsvqa_ext.inference.scores import UNTYPED

Array = NDArray[np.float64]

DRAWS = 200_000


class Figure(msgspec.Struct, frozen=True, kw_only=True):
    """One recipe's accuracy by one measure, in percent: a row of the CSV file."""

    recipe: str
    measure: str  # "type", "average" (over types), "overall" or "shuffled" (images)
    type: str | None = None
    mean: float
    deviation: float | None  # the sample's, over seeds; None with one seed
    difference: float | None = None  # from the first recipe
    low: float | None = None  # of the difference's 95% interval
    high: float | None = None


def summarise(recipe: str, measure: str, values: Array, type: str | None = None) -> Figure:
    """`values` has one accuracy for each seed."""
    deviation = float(values.std(ddof=1)) if len(values) > 1 else None
    mean = float(values.mean())
    return Figure(recipe=recipe, measure=measure, type=type, mean=mean, deviation=deviation)


def figures(scores: Mapping[str, Array], types: Column, unit: NDArray[np.integer]) -> list[Figure]:
    """`scores` are (seeds, questions) by recipe, and `unit` is each question's scene or image."""
    units, kinds = int(unit.max()) + 1, len(types.values)
    cell = unit.astype(np.int64) * kinds + types.codes

    def totals(weights: Array) -> Array:
        return np.bincount(cell, weights, units * kinds).reshape(units, kinds).astype(np.float64)

    counts = totals(np.ones(len(unit)))
    asked = np.column_stack([counts, counts.sum(1), counts.sum(1)]) > 0  # (units, measures)
    measures: list[tuple[str, str | None]] = [("type", name or UNTYPED) for name in types.values]
    measures += [("average", None), ("overall", None)]
    order = [*sorted(range(kinds), key=measures.__getitem__), kinds, kinds + 1]
    result, first = [], None
    for recipe, by_seed in scores.items():
        sums = np.stack([totals(one) for one in by_seed])  # (seeds, units, types)
        by_measure = _accuracies(sums.sum(1), counts.sum(0))
        mean = sums.mean(0)
        without = _accuracies(mean.sum(0) - mean, counts.sum(0) - counts)  # each unit in turn
        for i in order:
            figure = summarise(recipe, measures[i][0], by_measure[:, i], measures[i][1])
            if first is not None:
                gains = (by_measure - first[0])[:, i]
                low, high = interval(gains, (without - first[1])[asked[:, i], i]) or (None, None)
                gain = float(gains.mean())
                figure = msgspec.structs.replace(figure, difference=gain, low=low, high=high)
            result.append(figure)
        first = first or (by_measure, without)
    return result


def interval(by_seed: Array, without_unit: Array) -> tuple[float, float] | None:
    """The 95% interval of a mean difference, for other seeds and other scenes or images.

    Seeds give one standard error, and the jackknife over units another. Either may rest on a few
    values, so each scales its own Student's t, and the two are added (Behrens and Fisher).
    """
    seeds, units = len(by_seed), len(without_unit)
    if seeds < 2 or units < 2 or np.isnan(without_unit).any():
        return None
    of_seeds = by_seed.std(ddof=1) / math.sqrt(seeds)
    of_units = without_unit.std() * math.sqrt(units - 1)
    error = of_seeds * _student(seeds - 1, 0) + of_units * _student(units - 1, 1)
    mean, margin = float(by_seed.mean()), float(np.quantile(np.abs(error), 0.95))
    return mean - margin, mean + margin


@lru_cache(8)
def _student(freedom: int, stream: int) -> Array:
    return np.random.default_rng(stream).standard_t(freedom, DRAWS)


def _accuracies(sums: Array, counts: Array) -> Array:
    """From (rows, types) to (rows, measures): each type, their average, and overall."""
    with np.errstate(invalid="ignore"):  # a type with no question left is NaN
        by_type = np.where(counts > 0, sums, np.nan) / counts
        overall = sums.sum(-1) / counts.sum(-1)
    return 100 * np.column_stack([by_type, by_type.mean(1), overall])
