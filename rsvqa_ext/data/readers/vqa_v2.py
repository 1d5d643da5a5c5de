"""VQA-v2 (Goyal et al. 2017)."""

from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from rsvqa_ext.data.dataset import Dataset, DataSettings
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.data.readers.records import read_json
from rsvqa_ext.data.readers.rsivqa import TYPE_WEIGHTS, question_type
from rsvqa_ext.data.task import Task
from rsvqa_ext.errors import InputError

_SPLITS = {"train": "train2014", "val": "val2014", "test-dev": "test-dev2015", "test": "test2015"}


class _Question(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    question: str


class _Reference(msgspec.Struct, gc=False):
    answer: str


class _Annotation(msgspec.Struct, gc=False):
    question_id: int
    answers: msgspec.Raw  # Decoded one question at a time: 4 million at once would need gigabytes.
    answer_type: str = ""


class _QuestionFile(msgspec.Struct):
    questions: list[_Question]


class _AnnotationFile(msgspec.Struct):
    annotations: list[_Annotation]


def open_vqa_v2(folder: Path, settings: DataSettings) -> Dataset | None:
    splits = tuple(split for split in _SPLITS if _questions_file(folder, split).is_file())
    task = Task(soft=True, soft_answers=settings.soft_answers, type_weights=TYPE_WEIGHTS)
    return Dataset("vqa-v2", folder, task, splits, partial(_read, folder)) if splits else None


def _questions_file(folder: Path, split: str) -> Path:
    return folder / f"v2_OpenEnded_mscoco_{_SPLITS[split]}_questions.json"


def _read(folder: Path, split: str, answered: bool) -> Questions:
    if answered and split.startswith("test"):
        raise InputError(
            f"the answers of VQA-v2's {split} split are not public; score the val split, or write "
            "a results file for the evaluation server with `rsvqa predict --out results.json`"
        )
    records = read_json(_questions_file(folder, split), _QuestionFile).questions
    if not records:
        raise InputError(f"{_questions_file(folder, split)} has no questions; download it again")
    image_ids, image_index = np.unique([record.image_id for record in records], return_inverse=True)
    place = folder / _SPLITS[split].replace("-dev", "")
    if not place.is_dir():
        raise InputError(f"{place} not found; unpack COCO's {place.name} images there")
    answers, types = None, Column([""], np.zeros(len(records), np.int32))
    if answered:
        annotations = folder / f"v2_mscoco_{_SPLITS[split]}_annotations.json"
        answers, types = _read_annotations(annotations, records)
    return Questions(
        images=[place / f"COCO_{place.name}_{image:012d}.jpg" for image in image_ids.tolist()],
        groups=[""] * len(image_ids),
        image_index=image_index.astype(np.int64),
        text=Column.of(record.question for record in records),
        types=types,
        answers=answers,
        ids=np.array([record.question_id for record in records], np.int64),
    )


def _read_annotations(path: Path, questions: list[_Question]) -> tuple[Column, Column]:
    """The references and the answer type of each question."""
    by_id = {record.question_id: record for record in read_json(path, _AnnotationFile).annotations}
    decode = msgspec.json.Decoder(list[_Reference]).decode
    positions: dict[str, int] = {}
    codes: list[int] = []
    types, per_question = [], 0
    for question in questions:
        try:
            annotation = by_id[question.question_id]
            references = decode(annotation.answers)
        except (KeyError, msgspec.DecodeError):
            references = []
        per_question = per_question or len(references)
        if not references or len(references) != per_question:
            raise InputError(
                f"{path}: question {question.question_id} has {len(references)} answers, "
                f"not {per_question or 10}; download the file again"
            )
        codes += [positions.setdefault(r.answer, len(positions)) for r in references]
        types.append(
            annotation.answer_type or question_type(question.question, references[0].answer)
        )
    answers = Column(list(positions), np.array(codes, np.int32))
    return answers.as_references(per_question), Column.of(types)
