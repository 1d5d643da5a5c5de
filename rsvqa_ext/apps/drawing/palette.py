"""The colours that every picture, chart and page shares."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from rsvqa_ext.data.answers import amount_rank

INK = "#17212b"
MUTED = "#5d6b79"
FAINT = "#e6ebf0"
ACCENT = "#0b6e99"
PALE = "#a9c9da"
WARNING = "#9a4a00"

# Okabe and Ito's colours, which stay distinct to colour-blind eyes.
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#444444")
BOXES = ("#ffb000", "#00c2ff", "#ff5fa2", "#7be04a")  # bright enough to show on imagery
HEAT = colormaps["inferno"]


def series_colours(names: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, cycle(SERIES)))


def answer_colours(answers: Sequence[str]) -> dict[str, str]:
    """Amounts in order, from dark to light; yes and no always alike; the rest as they come."""
    ranks = {answer: rank for answer in answers if (rank := amount_rank(answer)) is not None}
    if len(ranks) == len(answers):
        ordered = sorted(ranks, key=ranks.__getitem__)
        ramp = colormaps["viridis"](np.linspace(0.2, 0.95, len(ordered)))
        return dict(zip(ordered, map(to_hex, ramp), strict=True))
    if {*answers} <= {"yes", "no"}:
        return {a: colour for a, colour in series_colours(["no", "yes"]).items() if a in answers}
    return series_colours(sorted(answers))
