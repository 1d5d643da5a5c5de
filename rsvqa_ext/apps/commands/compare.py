"""`rsvqa compare`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from rsvqa_ext.apps import options


class SeveralRecipes(TyperCommand):
    """Reads `--recipe a b` as `--recipe a --recipe b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            after_recipe = (
                spelled[-2:-1] == ["--recipe"] or "".join(spelled[-1:])[:9] == "--recipe="
            )
            spelled += ["--recipe", word] if after_recipe and word[:1] != "-" else [word]
        return super().parse_args(ctx, spelled)


def compare(
    recipes: Annotated[
        list[str],
        Option(
            "--recipe",
            metavar="NAME|FILE...",
            help="The first is the reference. Add a setting to one as NAME:KEY=VALUE.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the runs and the tables.")],
    data: options.DataOrScenes = None,
    seeds: Annotated[int, Option(metavar="N", min=1, help="Runs of each recipe.")] = 3,
    folds: Annotated[
        int | None,
        Option(metavar="K", min=2, help="Cross-validate by scene over training and validation."),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The split to score. Default: val.")
    ] = None,
    assignments: options.Assignments = None,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Train recipes over several seeds, and tabulate how they differ."""
    from rsvqa_ext.training import comparing

    settings = options.read_settings(assignments, bands, range)
    try:
        comparison = comparing.compare(
            data,
            recipes,
            out=out,
            seeds=seeds,
            folds=folds,
            split=split,
            settings=settings,
            device=device,
            quiet=quiet,
        )
    except KeyboardInterrupt:
        print("\nStopped. To go on from here, run the same command", file=sys.stderr)
        raise
    print(comparison, end="")
