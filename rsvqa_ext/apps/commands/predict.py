"""`rsvqa predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsvqa_ext.apps import options


def predict(
    run: options.RunFolder,
    data: Annotated[Path, Argument(metavar="DATA", help="A data set's folder or a table.")],
    out: Annotated[Path, Option(metavar="FILE", help=".csv, .tsv, .xlsx, .jsonl or .json.")],
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="Default: all of a table, and a data set's test split."),
    ] = None,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Write the input's rows with a prediction and a confidence added."""
    answers = options.open_run(run, device, bands, range, quiet).predict(data, out, split)
    print(f"{out}: {len(answers):,} predictions")
