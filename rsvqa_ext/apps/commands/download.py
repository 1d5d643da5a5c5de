"""`rsvqa download`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsvqa_ext.apps import options


def download(
    name: Annotated[str, Argument(metavar="NAME", help="rsvqa-lr or rsvqa-hr.")],
    to: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to fill. Default: ./NAME.")
    ] = None,
    quiet: options.Quiet = False,
) -> None:
    """Fetch a data set from its authors, check it and unpack it."""
    from rsvqa_ext import data

    print(data.download(name, to or Path(name.lower()), progress=not quiet))
