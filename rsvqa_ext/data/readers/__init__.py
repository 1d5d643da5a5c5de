"""One reader for each format, and the choice between them."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from rsvqa_ext.data.dataset import Dataset, DataSettings
from rsvqa_ext.data.readers import rsivqa, rsvqa, scenes, table, vqa_v2
from rsvqa_ext.data.sheets import SUFFIXES
from rsvqa_ext.errors import InputError

# Each returns None for a path that is not in its format.
READERS: dict[str, Callable[[Path, DataSettings], Dataset | None]] = {
    "RSVQA-LR": rsvqa.open_lr,
    "RSVQA-HR": rsvqa.open_hr,
    "RSIVQA": rsivqa.open_rsivqa,
    "VQA-v2": vqa_v2.open_vqa_v2,
    f"a table ({', '.join(SUFFIXES)})": table.open_table,
}


def open_data(
    path: str | os.PathLike[str] | None = None, settings: DataSettings | None = None
) -> Dataset:
    """A data set's folder, a table, or with no path generated scenes."""
    settings = settings or DataSettings()
    if path is None:
        dataset = scenes.open_scenes(settings)
    else:
        try:
            dataset = _recognise(Path(path).expanduser().absolute(), settings)
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}") from error
    if settings.answer_bins == "auto":
        return dataset
    task = msgspec.structs.replace(dataset.task, answer_bins=settings.answer_bins)
    return replace(dataset, task=task)


def _recognise(path: Path, settings: DataSettings) -> Dataset:
    if not path.exists():
        raise InputError(f"{path} not found; give a data set's folder or a table")
    found = {name: data for name, read in READERS.items() if (data := read(path, settings))}
    if len(found) > 1:
        raise InputError(f"{path} holds {' and '.join(found)}; give each its own folder")
    if not found:
        raise InputError(
            f"{path} is not in a known format; give the folder of {', '.join(list(READERS)[:-1])}, "
            f"or the file of {list(READERS)[-1]}"
        )
    return next(iter(found.values()))
