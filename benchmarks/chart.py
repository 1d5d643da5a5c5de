"""The chart: each op's gain, and where the training step's comes from."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.records import Records

STOCK, FUSED = "#9aa5b1", "#1f6f8b"


def draw(records: Records, times: Callable[[float], str], path: Path) -> None:
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)

    ops = records.papers("float32")
    names = [one["op"] + one["shape"].removeprefix("paper") for one in ops]
    gains = [one.gain() for one in ops]
    _bars(left, names, gains, [times(gain) for gain in gains], FUSED)
    left.axvline(1, color=STOCK)
    left.set_title("Ops at the papers' shapes, forward + backward", loc="left")
    left.set_xlabel("times the speed of the fastest stock PyTorch form")

    stages = records.stages()
    rates = [stage.rate for stage in stages]
    steps = ["", *(f"  ({times(after / before)})" for before, after in pairwise(rates))]
    labels = [f"{rate:,.0f}{step}" for rate, step in zip(rates, steps, strict=False)]
    right.set_xscale("log")
    right.set_xlim(1, 30 * max(rates, default=1))
    colours = [STOCK] * 4 + [FUSED] * 2
    _bars(right, [stage.name for stage in stages], rates, labels, colours[: len(stages)])
    right.set_title("An Easy-to-Hard step, one change at a time", loc="left")
    right.set_xlabel("questions a second (grey: possible in stock PyTorch)")

    figure.supxlabel(f"float32 unless marked; {records.hardware()}", fontsize=9, color="#52606d")
    figure.savefig(path, dpi=110)


def _bars(
    axes: Axes, names: list[str], values: list[float], labels: list[str], colour: str | list[str]
) -> None:
    axes.bar_label(axes.barh(names, values, color=colour, height=0.65), labels, padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
