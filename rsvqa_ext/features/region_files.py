"""Region features that other tools made, as TSV rows or `.npz` files, read an image at a time."""

import base64
import codecs
import hashlib
import re
import zipfile
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data import cache_folder, image_digests
from rsvqa_ext.errors import InputError

Floats = NDArray[np.float32]
Row = tuple[str, int, int, str]  # the image's id, line number, byte offset, the line's digest

USUAL_WIDTH = 2048
# Where width, height and box count stand, by the number of columns. Boxes and features end a row.
TSV_COLUMNS = {6: (1, 2, 3), 10: (2, 1, 7)}  # bottom-up attention's layout, and LXMERT's


class Regions(NamedTuple):
    features: Floats  # (regions, width)
    boxes: Floats  # (regions, 4) from 0 to 1; zeros where the file does not tell


class Entry(NamedTuple):
    """Where one image's regions are: an `.npz` file, or a row of a TSV file."""

    path: Path
    row: Row | None = None

    def __str__(self) -> str:
        return f"{self.path}, row {self.row[1]}" if self.row else str(self.path)


def image_id(name: str) -> str:
    """One id for `42`, `42.jpg`, `COCO_val2014_000000000042.jpg.npz` and the like."""
    stem = re.sub(r"(\.(jpe?g|png|tiff?|jp2|vrt))?(\.npz)?$", "", name.strip(), flags=re.IGNORECASE)
    return re.sub(r"^(?:COCO_[a-z-]+\d{4}_)?0*(\d+)$", r"\1", stem)


class RegionFiles:
    """The regions in a file, or in all the files under a folder, by their image's name."""

    def __init__(self, source: Path) -> None:
        self.source = source
        paths = sorted(source.rglob("[!.]*")) if source.is_dir() else [source]
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        for path in paths:
            if path.suffix == ".npz":
                self.entries[image_id(path.name)].append(Entry(path))
            elif ".tsv" in path.suffixes and path.is_file():
                for row in _remembered_rows(path):
                    self.entries[row[0]].append(Entry(path, row))
        if not self.entries:
            raise InputError(f"features.region_files: found no .tsv rows or .npz files at {source}")

    def width(self) -> int:
        """That of the first image that has a region."""
        for entries in self.entries.values():
            if len(features := _read(entries[0]).features):
                return int(features.shape[1])
        raise InputError(f"features.region_files: no image in {self.source} has a region")

    def versions(self, names: list[str]) -> list[str]:
        """For each image, a digest that changes whenever its regions do."""
        entries = [self._find(name) for name in names]
        files = iter(image_digests([entry.path for entry in entries if not entry.row]))
        return [entry.row[3] if entry.row else next(files) for entry in entries]

    def read(self, name: str, width: int) -> Regions:
        entry = self._find(name)
        regions = _read(entry, width)
        if len(regions.features) == 0:
            return regions._replace(features=np.zeros((0, width), np.float32))
        if regions.features.shape[1] != width:
            found = regions.features.shape[1]
            raise InputError(
                f"{entry}: regions are {found} wide, but those of other images {width}"
            )
        return regions

    def _find(self, name: str) -> Entry:
        key = image_id(name)
        entries = self.entries.get(key, [])
        if not entries:
            raise InputError(
                f"{self.source} has no regions for image '{name}' (id '{key}'). Add them with the "
                "tool that made the others; features.regions = 'detector' serves any image"
            )
        if len(entries) > 1 and len({e.row[3] if e.row else e.path for e in entries}) > 1:
            raise InputError(
                f"image id '{key}' is in both {entries[0]} and {entries[-1]}: keep one"
            )
        return entries[0]


def _remembered_rows(path: Path) -> list[Row]:
    """The index of a TSV file, kept in the cache folder, since such a file has tens of GB."""
    kept = cache_folder() / "regions" / f"{image_digests([path])[0]}.msgpack"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(kept.read_bytes(), type=list[Row])
    rows = _index_rows(path)
    with suppress(OSError):  # An index that is cut short does not decode, and is made again.
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(msgspec.msgpack.encode(rows))
    return rows


def _index_rows(path: Path) -> list[Row]:
    """One pass over a TSV file, a line at a time."""
    rows, offset = [], 0
    with path.open("rb", buffering=1 << 20) as file:
        for number, line in enumerate(file, 1):
            first = line[:1024].split(b"\t")[0].removeprefix(codecs.BOM_UTF8)
            key = image_id(first.decode(errors="replace"))
            if key not in ("", "image_id", "img_id"):  # a blank line, or a header
                rows.append((key, number, offset, hashlib.sha256(line).hexdigest()[:32]))
            offset += len(line)
    return rows


def _read(entry: Entry, width: int = USUAL_WIDTH) -> Regions:
    try:
        regions = _read_row(entry.path, entry.row[2]) if entry.row else _read_npz(entry.path, width)
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{entry}: cannot be read as region features ({error})") from error
    if not np.isfinite(regions.features).all():
        raise InputError(f"{entry}: the region features hold NaN or infinity; make them again")
    return regions


def _read_row(path: Path, offset: int) -> Regions:
    with path.open("rb") as file:
        file.seek(offset)
        cells = file.readline().rstrip(b"\r\n").split(b"\t")
    if len(cells) not in TSV_COLUMNS:
        raise ValueError(f"{len(cells)} columns, where 6 or 10 are expected")
    width, height, count = (int(cells[column]) for column in TSV_COLUMNS[len(cells)])
    boxes, features = (
        np.frombuffer(base64.b64decode(cell, validate=True), "<f4").copy() for cell in cells[-2:]
    )
    if boxes.size != 4 * count or (features.size % count if count else features.size):
        raise ValueError(f"{boxes.size} coordinates and {features.size} features for {count} boxes")
    features = features.reshape(count, features.size // max(count, 1))
    return Regions(features, _fractions(boxes, width, height))


def _read_npz(path: Path, width: int) -> Regions:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:  # never unpickles
        features = arrays["x"].astype(np.float32)
        boxes = arrays["bbox"].reshape(-1, 4) if "bbox" in arrays else None
        sized = "image_w" in arrays and "image_h" in arrays
        size = (arrays["image_w"].item(), arrays["image_h"].item()) if sized else None
    features = _by_rows(features, None if boxes is None else len(boxes), width)
    if boxes is None or size is None:
        return Regions(features, np.zeros((len(features), 4), np.float32))
    return Regions(features, _fractions(boxes, *size))


def _by_rows(x: Floats, count: int | None, width: int) -> Floats:
    """`x` as (regions, width). Tools store it either way round."""
    if x.size == 0:
        return x.reshape(0, width)
    if x.ndim == 2:
        fits = [y for y in (x, x.T) if (y.shape[1] == width if count is None else len(y) == count)]
        if len(fits) == 1:
            return fits[0]
    clue = f"no 'bbox', and a width of {width}" if count is None else f"{count} boxes"
    raise ValueError(f"'x' has shape {x.shape}: with {clue}, its axis of regions is unclear")


def _fractions(boxes: Floats, width: float, height: float) -> Floats:
    if min(width, height) <= 0:
        raise ValueError(f"an image size of {width} x {height}")
    return (boxes.reshape(-1, 4) / [width, height, width, height]).astype(np.float32)
