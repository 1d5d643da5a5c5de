"""Curves over the epochs. Names stay out of the drawing: the page writes the legend."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rsvqa_ext.apps.drawing.display import data_url
from rsvqa_ext.apps.drawing.palette import FAINT, MUTED
from rsvqa_ext.runs import Epoch

Curve = list[tuple[int, float]]  # (epoch, value)

MARKED = 15  # a curve of more points has no dots
STYLE = {
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": FAINT,
    "svg.hashsalt": "rsvqa",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.left": False,
}


class Chart(NamedTuple):
    url: str
    legend: dict[str, str]  # each name's colour


def curve(epochs: Sequence[Epoch], value: Callable[[Epoch], float | None]) -> Curve:
    return [(epoch.epoch, found) for epoch in epochs if (found := value(epoch)) is not None]


def curves_by_type(
    epochs: Sequence[Epoch], values: Callable[[Epoch], Mapping[str, float]]
) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    for epoch in epochs:
        for kind, value in values(epoch).items():
            curves.setdefault(kind, []).append((epoch.epoch, value))
    return curves


def line_chart(
    curves: Mapping[str, Curve],
    colours: Mapping[str, str],
    *,
    whole: float | None = None,
    from_zero: bool = False,
    shaded: int = 0,
) -> Chart | None:
    """The curves that have a colour. Values are percentages of `whole`, if it is given."""
    legend = {name: colour for name, colour in colours.items() if curves.get(name)}
    if not legend:
        return None
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure((5.2, 2.9))
        axes = figure.add_axes((0.11, 0.15, 0.87, 0.82), xlabel="epoch")
        for name, colour in legend.items():
            marker = "o" if len(curves[name]) <= MARKED else ""
            axes.plot(*zip(*curves[name], strict=True), color=colour, lw=1.8, marker=marker, ms=3.5)
        last = max(curves[name][-1][0] for name in legend)
        axes.set_xlim(0.5, last + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        if whole is not None:
            axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value / whole:.4g}%")
        if from_zero and whole is not None:
            axes.set_ylim(-0.03 * whole, 1.03 * whole)
        if shaded:
            axes.axvspan(0.5, shaded + 0.5, color=FAINT, alpha=0.6, lw=0, zorder=0)
        drawing = io.BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return Chart(data_url(drawing.getvalue(), "image/svg+xml"), legend)
