"""RSVQA-LR and RSVQA-HR (Lobry et al. 2020)."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from rsvqa_ext.data.dataset import Dataset, DataSettings
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.data.readers.records import read_json
from rsvqa_ext.data.task import Task
from rsvqa_ext.errors import InputError

# Yuan et al. 2022, sections IV-C and IV-D.
TYPE_WEIGHTS = {"rural_urban": 1.0, "presence": 1.0, "comp": 3.0, "count": 4.0, "area": 4.0}
SPLITS = ("train", "val", "test", "test_phili")
_TILE_OFFSET = re.compile(r"_\d+-\d+\.\w+$")


# Records of other splits are stubs, with only `id` and `active`.
class _Question(msgspec.Struct, gc=False):
    id: int
    active: bool = True
    img_id: int = -1
    type: str = ""
    question: str = ""


class _Answer(msgspec.Struct, gc=False):
    active: bool = True
    question_id: int = -1
    answer: str | int | float = ""


class _Image(msgspec.Struct, gc=False):
    id: int
    active: bool = True
    original_name: str = ""


class _QuestionFile(msgspec.Struct):
    questions: list[_Question]


class _AnswerFile(msgspec.Struct):
    answers: list[_Answer]


class _ImageFile(msgspec.Struct):
    images: list[_Image]


def open_lr(folder: Path, settings: DataSettings) -> Dataset | None:
    return _open(folder, "rsvqa-lr", "LR", Task("counts", type_weights=TYPE_WEIGHTS))


def open_hr(folder: Path, settings: DataSettings) -> Dataset | None:
    return _open(folder, "rsvqa-hr", "USGS", Task("areas", type_weights=TYPE_WEIGHTS))


def _open(folder: Path, name: str, prefix: str, task: Task) -> Dataset | None:
    splits = tuple(s for s in SPLITS if (folder / f"{prefix}_split_{s}_questions.json").is_file())
    return Dataset(name, folder, task, splits, partial(_read, folder, prefix)) if splits else None


def _read(folder: Path, prefix: str, split: str, answered: bool) -> Questions:
    questions_file, answers_file, images_file = (
        folder / f"{prefix}_split_{split}_{part}.json"
        for part in ("questions", "answers", "images")
    )
    records = [q for q in read_json(questions_file, _QuestionFile).questions if q.active]
    if not records:
        raise InputError(f"{questions_file} has no active questions; download it again")
    ids = [record.id for record in records]
    image_ids, image_index = np.unique([record.img_id for record in records], return_inverse=True)
    sources = {image.id: image.original_name for image in read_json(images_file, _ImageFile).images}
    return Questions(
        images=_find_images(folder, prefix, image_ids.tolist()),
        groups=[_TILE_OFFSET.sub("", sources.get(image, "")) for image in image_ids.tolist()],
        image_index=image_index.astype(np.int64),
        text=Column.of(record.question for record in records),
        types=Column.of(record.type for record in records),
        answers=_read_answers(answers_file, ids) if answered else None,
        ids=np.array(ids, np.int64),
    )


def _read_answers(path: Path, ids: list[int]) -> Column:
    answers = {a.question_id: a.answer for a in read_json(path, _AnswerFile).answers if a.active}
    try:
        return Column.of(str(answers[question]) for question in ids).as_references()
    except KeyError as error:
        raise InputError(f"{path} has no answer to question {error}; download it again") from None


def missing_images(folder: Path, prefix: str, splits: Sequence[str]) -> list[Path]:
    """The images that these splits list and the folder lacks."""
    lists = (read_json(folder / f"{prefix}_split_{s}_images.json", _ImageFile) for s in splits)
    ids = [image.id for listed in lists for image in listed.images if image.active]
    return [image for image in _image_paths(folder, prefix, ids) if not image.is_file()]


def _find_images(folder: Path, prefix: str, ids: list[int]) -> list[Path]:
    images = _image_paths(folder, prefix, ids)
    if missing := [image for image in images if not image.is_file()]:
        raise InputError(
            f"image {missing[0]} not found ({len(missing):,} of {len(images):,} are missing); "
            f"unpack the data set's images into {missing[0].parent}"
        )
    return images


def _image_paths(folder: Path, prefix: str, ids: list[int]) -> list[Path]:
    # Unpacking by hand often leaves one more level, named after the archive.
    usual = ["Images_LR", "Data"] if prefix == "LR" else ["Data", "Images"]
    places = [folder / usual[0], *(folder / a / b for a in usual for b in usual), folder / usual[1]]
    place = next((p for p in places if any(p.glob("*.tif"))), places[0])
    return [place / f"{image}.tif" for image in ids]
