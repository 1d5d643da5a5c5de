"""From each question's score to the figures that papers report, in percent."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data import Column

Scores = NDArray[np.float64]  # one for each question

RESAMPLES = 2000
CONFIDENCE_BINS = 15
UNTYPED = "untyped"


class Accuracy(msgspec.Struct, frozen=True, kw_only=True):
    """Accuracy over all questions, by question type, and the mean of the latter."""

    overall_accuracy: float
    average_accuracy: float
    by_type: dict[str, float]


def mean_by_type(values: Scores, types: Column) -> dict[str, float]:
    """The mean of `values` for each type that occurs."""
    counts, sums = np.bincount(types.codes), np.bincount(types.codes, weights=values)
    names = [name or UNTYPED for name in types.values]
    return dict(sorted((names[i], float(sums[i] / counts[i])) for i in np.flatnonzero(counts)))


def accuracy(scores: Scores, types: Column) -> Accuracy:
    """Summarise scores between 0 and 1."""
    percent = 100 * scores
    by_type = mean_by_type(percent, types)
    return Accuracy(
        overall_accuracy=float(percent.mean()),
        average_accuracy=sum(by_type.values()) / len(by_type),
        by_type=by_type,
    )


def interval(scores: Scores, image: NDArray[np.int64]) -> tuple[float, float]:
    """The 95% bootstrap interval of the accuracy.

    Whole images are resampled, because an image's questions tend to be right or wrong together.
    """
    _, group, counts = np.unique(image, return_inverse=True, return_counts=True)
    sums = np.bincount(group, weights=scores)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    means = [100 * sums[draw].sum() / counts[draw].sum() for draw in draws]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def calibration_error(confidence: NDArray[np.floating], scores: Scores) -> float:
    """The gap between confidence and accuracy in equally wide bins, averaged over questions."""
    gaps, _ = np.histogram(confidence, CONFIDENCE_BINS, (0, 1), weights=scores - confidence)
    return 100 * float(np.abs(gaps).sum()) / len(scores)


def other_images(image: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each question, another of the images. All questions of one image get the same one."""
    present, group = np.unique(image, return_inverse=True)
    cycle = np.random.default_rng(0).permutation(len(present))
    other = np.empty_like(present)
    other[cycle] = present[np.roll(cycle, 1)]
    return other[group]
