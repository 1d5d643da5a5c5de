"""`rsvqa extract`."""

from typing import Annotated

from typer import Option

from rsvqa_ext.apps import options


def extract(
    data: options.DataOrScenes = None,
    recipe: options.RecipeName = None,
    assignments: options.Assignments = None,
    split: Annotated[str, Option(metavar="NAME", help="Only this split's images.")] = "all",
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Fill the feature cache, which training otherwise does first."""
    from rsvqa_ext import training

    settings = options.read_settings(assignments, bands, range)
    cache = training.extract(
        data, recipe=recipe, settings=settings, split=split, device=device, quiet=quiet
    )
    print(f"{cache.folder}: {len(cache):,} images, {cache.extracted:,} newly extracted")
