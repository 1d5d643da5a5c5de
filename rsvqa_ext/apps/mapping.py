"""`rsvqa_ext.map_scene`, and the files that it writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from rsvqa_ext.apps.drawing.preview import draw_preview
from rsvqa_ext.apps.opening import RunSource, opened
from rsvqa_ext.data.outputs import check_output, replacing
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.answerer import Location
from rsvqa_ext.inference.mapping import SceneMap, answer_scene

SIGNATURE = "Software", "rsvqa map"


def map_scene(
    run: RunSource,
    scene: Location,
    questions: str | Sequence[str],
    out: Location | None = None,
    *,
    tile: int | None = None,
) -> SceneMap:
    """Ask every tile of a georeferenced scene. `out` is a GeoJSON file, with a PNG beside it.

    `tile` is a tile's side in the scene's pixels. By default a tile covers as much ground as a
    training image did.
    """
    path = None if out is None else check_output(out, (".geojson", ".json"), scene)
    answerer = opened(run)
    if path is not None:
        answerer.run.check_spared(path)
        _check_preview(preview_path(path))
    asked = [questions] if isinstance(questions, str) else list(dict.fromkeys(questions))
    scene_map = answer_scene(answerer, Path(scene), asked, tile)
    if path is not None:
        with replacing(path) as partial, partial.open("wb") as file:
            file.writelines(_geojson(scene_map))
        with replacing(preview_path(path)) as partial:
            signed = PngInfo()
            signed.add_text(*SIGNATURE)
            draw_preview(scene_map).save(partial, "PNG", pnginfo=signed, compress_level=3)
    return scene_map


def preview_path(out: Path) -> Path:
    return out.with_suffix(".png")


def _check_preview(path: Path) -> None:
    """The user did not name this file, so only an earlier preview may be replaced."""
    try:
        with Image.open(path, formats=["PNG"]) as earlier:
            ours = SIGNATURE in earlier.info.items()
    except (OSError, Image.DecompressionBombError):
        ours = not path.exists()
    if not ours:
        raise InputError(f"the map's preview would replace {path}; choose another --out")


def _geojson(scene_map: SceneMap) -> Iterator[bytes]:
    """RFC 7946, a feature to a line."""
    yield b'{"type":"FeatureCollection","features":['
    separator = b"\n"
    for tile in scene_map.tiles:
        place = {"row": tile.row, "column": tile.column, "coverage": round(tile.coverage, 4)}
        for answer in tile.answers:
            properties = msgspec.structs.asdict(answer) | place
            feature = {"type": "Feature", "properties": properties, "geometry": tile.outline}
            yield separator + msgspec.json.encode(feature)
            separator = b",\n"
    yield b"\n]}\n"
