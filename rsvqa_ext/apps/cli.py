"""The `rsvqa` command."""

import sys
from typing import Annotated

import typer

from rsvqa_ext import __version__
from rsvqa_ext.apps.commands.ask import ask
from rsvqa_ext.apps.commands.compare import SeveralRecipes, compare
from rsvqa_ext.apps.commands.download import download
from rsvqa_ext.apps.commands.evaluate import evaluate
from rsvqa_ext.apps.commands.explain import explain
from rsvqa_ext.apps.commands.extract import extract
from rsvqa_ext.apps.commands.info import info
from rsvqa_ext.apps.commands.map import map
from rsvqa_ext.apps.commands.predict import predict
from rsvqa_ext.apps.commands.report import report
from rsvqa_ext.apps.commands.serve import serve
from rsvqa_ext.apps.commands.train import train
from rsvqa_ext.errors import InputError

COMMANDS = (
    train,
    evaluate,
    ask,
    predict,
    explain,
    report,
    map,
    serve,
    compare,
    download,
    extract,
    info,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    app.command(cls=SeveralRecipes if command is compare else None)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rsvqa-ext {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Ask satellite and aerial images questions, and train the model that answers."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with 2 after bad input, and with 130 after Ctrl-C."""
    try:
        app(arguments, prog_name="rsvqa")
    except (InputError, OSError) as error:
        print(f"rsvqa: {error}", file=sys.stderr)
        sys.exit(2)
