"""RSIVQA (Zheng et al. 2021): questions about the images of five other data sets."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data.dataset import ALL, Dataset, DataSettings
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.data.sheets import read_text
from rsvqa_ext.data.splitting import SPLITS, draw_splits
from rsvqa_ext.data.task import Task
from rsvqa_ext.errors import InputError

# Yuan et al. 2022, section IV-E, under the names of VQA-v2's answer types.
TYPE_WEIGHTS = {"yes/no": 1.0, "other": 2.0, "number": 3.0}

_PARTS = {
    "UCM": ("ucm_vqa.txt", "ucm_res.txt"),
    "Sydney": ("sydney_vqa.txt",),
    "AID": ("rsicd_vqa.txt",),
    "DOTA": ("dota_train_vqa2.txt", "dota_val_vqa2.txt"),
    "HRRSD": ("opt_val_vqa.txt",),
}
_IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")
_LINE = re.compile(r"([^:]+):(.+\?)([^?]+)")
_UCM_CLASSES = """
    agricultural airplane baseballdiamond beach buildings chaparral denseresidential forest freeway
    golfcourse harbor intersection mediumresidential mobilehomepark overpass parkinglot river runway
    sparseresidential storagetanks tenniscourt
"""
_UNITS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen
"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"


class _Line(NamedTuple):
    image: str
    question: str
    answer: str


def question_type(question: str, answer: str) -> str:
    if answer.lower() in ("yes", "no"):
        return "yes/no"
    return "number" if "how many" in question.lower() else "other"


def open_rsivqa(folder: Path, settings: DataSettings) -> Dataset | None:
    files = {
        part: [folder / part / name for name in names if (folder / part / name).is_file()]
        for part, names in _PARTS.items()
    }
    if not any(files.values()):
        return None
    parts: list[list[_Line]] = []
    left_out = []
    for part, paths in files.items():
        written = [line for path in paths for line in _read_lines(path)]
        images = _index_images(folder / part)
        found = [w._replace(image=images[w.image]) for w in written if w.image in images]
        parts += [found] if found else []
        if absent := [name for name in _PARTS[part] if folder / part / name not in paths]:
            left_out.append(f"{part} (no {' or '.join(absent)})")
        if len(found) < len(written):
            share = f"{len(written) - len(found):,} of {len(written):,} questions"
            left_out.append(f"{part} ({share} have no image under {part}/)")
    if not parts:
        raise InputError(
            f"{folder} has RSIVQA's questions but none of their images; unpack each part's images "
            "anywhere under that part's folder, such as UCM/"
        )
    notes = [f"RSIVQA: left out {', '.join(left_out)}"] if left_out else []
    if settings.split_by == "question":
        notes.append("RSIVQA is split by question, so its test images are also training images")
    return _dataset(folder, parts, settings, tuple(notes))


def _dataset(
    folder: Path, parts: list[list[_Line]], settings: DataSettings, notes: tuple[str, ...]
) -> Dataset:
    questions = _as_questions([line for part in parts for line in part])

    @cache
    def places() -> NDArray[np.int32]:
        """Each part is split by itself, so that adding a part moves no image of another."""
        return np.concatenate([draw_splits(_as_questions(part), settings) for part in parts])

    def read(split: str, answered: bool) -> Questions:
        chosen = questions if split == ALL else questions.select(places() == SPLITS.index(split))
        return chosen if answered else replace(chosen, answers=None)

    task = Task(type_weights=TYPE_WEIGHTS)
    return Dataset("rsivqa", folder, task, SPLITS, read, notes, reads_all=True)


def _as_questions(lines: list[_Line]) -> Questions:
    images = Column.of(line.image for line in lines)
    digits = _number_words()
    return Questions(
        images=[Path(image) for image in images.values],
        groups=[""] * len(images.values),
        image_index=images.codes.astype(np.int64),
        text=Column.of(line.question for line in lines),
        types=Column.of(question_type(line.question, line.answer) for line in lines),
        answers=Column.of(line.answer for line in lines)
        .map(lambda answer: digits.get(answer.lower().replace("-", " "), answer))
        .as_references(),
        ids=np.arange(len(lines)),
    )


def _read_lines(path: Path) -> Iterator[_Line]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if match := _LINE.fullmatch(line.strip()):
            image, question, answer = map(str.strip, match.groups())
            yield _Line(Path(image).stem, question, answer)
        elif line.strip():
            raise InputError(f"{path}, line {number}: {line[:60]!r} is not image:question?answer")


def _index_images(part: Path) -> dict[str, str]:
    """Every image under a part's folder, by the name that the questions use for it."""
    images: dict[str, str] = {}
    for folder, subfolders, names in os.walk(part, followlinks=True):
        subfolders.sort()
        for path in (Path(folder, name) for name in sorted(names)):
            if path.suffix.lower() in _IMAGE_SUFFIXES:
                images.setdefault(path.stem, str(path))
    if part.name == "UCM":
        stems = (f"{name}{number:02d}" for name in _UCM_CLASSES.split() for number in range(100))
        images |= {str(n): images[stem] for n, stem in enumerate(stems, 1) if stem in images}
    return images


def _number_words() -> dict[str, str]:
    """UCM spells its counts out, and DOTA and HRRSD write digits."""
    units = _UNITS.split()
    compounds = [f"{ten} {unit}".strip() for ten in _TENS.split() for unit in ["", *units[1:10]]]
    return {word: str(number) for number, word in enumerate(units + compounds)}
