"""Where a model looked."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Explanation:
    """One row per question, and None for a part that the model lacks.

    Weights are float32 or wider, zero on padding, and sum to 1 unless the image has no region.
    """

    grid: Tensor | None = None  # (questions, height, width)
    crops: Tensor | None = None  # (questions, crops, 4): left, top, right, bottom; 0 to 1 is inside
    regions: Tensor | None = None  # (questions, regions)
    words: Tensor | None = None  # (questions, positions)
