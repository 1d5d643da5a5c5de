"""The arguments and options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

if TYPE_CHECKING:
    from rsvqa_ext.data import Pixels
    from rsvqa_ext.inference import Answerer

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `rsvqa train` wrote.")]
DataOrScenes = Annotated[
    Path | None,
    Argument(metavar="[DATA]", help="A data set's folder or a table. Default: generated scenes."),
]
RecipeName = Annotated[
    str | None,
    Option("--recipe", metavar="NAME|FILE", help="See `rsvqa info`. Default: easy2hard."),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting on top of the recipe; may be repeated."),
]
Bands = Annotated[
    str | None,
    Option("--bands", metavar="R,G,B", help="Red, green and blue, or one grey band, from 1."),
]
Range = Annotated[
    str | None,
    Option("--range", metavar="LOW,HIGH", help="The values shown as black and as white."),
]
Device = Annotated[
    str | None, Option("--device", metavar="NAME", help="Such as cpu or cuda:1. Default: the best.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No progress or notes on standard error.")]


def read_settings(
    assignments: Sequence[str] | None, bands: str | None, range: str | None
) -> dict[str, Any]:
    """`--set`, `--bands` and `--range` as settings."""
    from rsvqa_ext.runs import parse_settings

    pixels = [f"{key}={text}" for key, text in (("bands", bands), ("range", range)) if text]
    return parse_settings([*(assignments or ()), *pixels])


def read_pixels(bands: str | None, range: str | None) -> "Pixels":
    """`--bands` and `--range` as they were typed."""
    from rsvqa_ext.runs import load_recipe

    return load_recipe(settings=read_settings(None, bands, range)).pixels


def open_run(
    run: Path,
    device: str | None,
    bands: str | None,
    range: str | None,
    quiet: bool = False,
    *,
    cache: bool = False,
) -> "Answerer":
    """A run, with the command line's say on how images are read."""
    from rsvqa_ext.inference import load

    pixels = read_pixels(bands, range)
    return load(
        run, device=device, bands=pixels.bands, range=pixels.range, cache=cache, quiet=quiet
    )


def note_unquoted(answerer: "Answerer", questions: Sequence[str]) -> None:
    if len(questions) > 1 and all(len(question.split()) == 1 for question in questions):
        answerer.reporter.note("each word is taken as a question; put a whole question in quotes")


def print_json(result: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(result)).decode())
