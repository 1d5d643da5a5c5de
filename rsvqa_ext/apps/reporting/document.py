"""The report as a whole: what compares the runs, and the file."""

import os
from collections.abc import Iterable
from pathlib import Path

from rsvqa_ext import __version__
from rsvqa_ext.apps.drawing.palette import series_colours
from rsvqa_ext.apps.opening import RunSource
from rsvqa_ext.apps.reporting.charts import curve, line_chart
from rsvqa_ext.apps.reporting.findings import Findings, gather
from rsvqa_ext.apps.templating import render
from rsvqa_ext.data.outputs import check_output, replacing
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.answerer import Answerer, Location


def report(
    runs: RunSource | Iterable[RunSource],
    out: Location,
    *,
    data: Location | None = None,
    split: str | None = None,
) -> Path:
    """Write one self-contained HTML file. `data` and `split` are scored as `evaluate` does."""
    path = check_output(out, (".html", ".htm"))
    sources = [runs] if isinstance(runs, str | os.PathLike | Answerer) else runs
    named = _by_name([gather(run, data, split) for run in sources])
    colours = series_colours(list(named))
    losses = {name: curve(run.epochs, lambda e: e.loss) for name, run in named.items()}
    scores = {name: curve(run.epochs, lambda e: e.val_accuracy) for name, run in named.items()}
    html = render(
        "report.html",
        version=__version__,
        runs=named,
        colours=colours,
        loss_chart=line_chart(losses, colours),
        validation_chart=line_chart(scores, colours, whole=100),
        differences=_differences(list(named.values())),
    )
    with replacing(path) as partial:
        partial.write_text(html, encoding="utf-8", errors="replace")
    return path


def _by_name(runs: list[Findings]) -> dict[str, Findings]:
    """Each run under the shortest end of its path that tells all of them apart."""
    if not runs:
        raise InputError("give at least one run")
    depth, paths = 1, {run.path for run in runs}
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return {Path(*run.path.parts[-depth:]).as_posix(): run for run in runs}


def _differences(runs: list[Findings]) -> dict[str, list[str]]:
    """Each run's value of the settings on which they disagree; "" where one does not apply."""
    settings = [run.settings for run in runs]
    rows = {key: [each.get(key, "") for each in settings] for one in settings for key in one}
    return {key: values for key, values in rows.items() if len(set(values) - {""}) > 1}
