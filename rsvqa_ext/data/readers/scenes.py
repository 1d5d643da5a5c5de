"""Generated scenes, written as image files and a table so that they are read like real data."""

import csv
import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np

from rsvqa_ext.data import generated
from rsvqa_ext.data.cache import cache_folder
from rsvqa_ext.data.dataset import Dataset, DataSettings
from rsvqa_ext.data.readers.table import read_table
from rsvqa_ext.errors import InputError

_TABLE = "questions.csv"


def open_scenes(settings: DataSettings) -> Dataset:
    table = write_scenes(settings.scenes)
    note = f"no data was given, so these are {settings.scenes} generated scenes, from {table}"
    return replace(read_table(table, settings), name="generated", notes=(note,))


def write_scenes(count: int) -> Path:
    """The table of `count` scenes in the cache folder, written unless all of it is there."""
    version = hashlib.sha256(Path(generated.__file__).read_bytes()).hexdigest()[:8]
    folder = cache_folder().absolute() / "scenes" / f"{count}-{version}"
    expected = {_TABLE, *map(_image_name, range(count))}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not expected.issubset(path.name for path in folder.iterdir()):
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    _write(Path(scratch), count)
                    for name in expected:
                        Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise InputError(
            f"cannot write generated scenes to {folder}: {error.strerror}; "
            "set RSVQA_CACHE to a folder with room"
        ) from error
    return folder / _TABLE


def _image_name(number: int) -> str:
    return f"{number:04d}.png"


def _write(folder: Path, count: int) -> None:
    held_out = max(1, count // 6)
    splits = ["train"] * (count - 2 * held_out) + ["val"] * held_out + ["test"] * held_out
    with (folder / _TABLE).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", *generated.Fact._fields, "split"])
        for number, split in enumerate(splits):
            random, name = np.random.default_rng(number), _image_name(number)
            scene = generated.lay_out(random)
            generated.paint(scene, random).save(folder / name, compress_level=1)
            table.writerows([name, *fact, split] for fact in generated.ask_about(scene, random))
