"""`rsvqa report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsvqa_ext.apps import options


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="One run folder, or several.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The report to write.")],
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="What to score. Default: each run's own data."),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="A split's name, or all. Default: test.")
    ] = None,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Write one HTML file with curves, scores, mistakes and settings."""
    from rsvqa_ext.apps import reporting
    from rsvqa_ext.runs import Run

    for run in runs:
        Run(run).manifest()  # a mistyped name should not wait for the other runs' scores
    answerers = (options.open_run(run, device, bands, range, quiet) for run in runs)
    print(reporting.report(answerers, out, data=data, split=split))
