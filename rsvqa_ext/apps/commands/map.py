"""`rsvqa map`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsvqa_ext.apps import options


def map(
    run: options.RunFolder,
    scene: Annotated[Path, Argument(metavar="SCENE", help="A georeferenced image of any size.")],
    questions: Annotated[list[str], Argument(metavar="QUESTION...", help="Each in quotes.")],
    out: Annotated[
        Path, Option(metavar="FILE.geojson", help="The map to write. Its preview is FILE.png.")
    ],
    tile: Annotated[
        int | None,
        Option(metavar="PIXELS", help="A tile's side. Default: the ground of a training image."),
    ] = None,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Ask questions of every tile of a large scene, and write GeoJSON."""
    from rsvqa_ext.apps.mapping import map_scene, preview_path

    answerer = options.open_run(run, device, bands, range, quiet)
    options.note_unquoted(answerer, questions)
    scene_map = map_scene(answerer, scene, questions, out, tile=tile)
    print(f"{out}, {preview_path(out)}: {scene_map.summary}")
