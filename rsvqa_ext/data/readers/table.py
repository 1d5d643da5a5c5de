"""A user's own table of images, questions and answers."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from rsvqa_ext.data.dataset import ALL, Dataset, DataSettings
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.data.readers import rsivqa, rsvqa
from rsvqa_ext.data.sheets import SUFFIXES, Sheet, cell_text, read_sheet
from rsvqa_ext.data.splitting import SPLITS, draw_splits
from rsvqa_ext.data.task import Task
from rsvqa_ext.data.words import split_words
from rsvqa_ext.errors import InputError

_TASK = Task(type_weights=rsvqa.TYPE_WEIGHTS | rsivqa.TYPE_WEIGHTS)
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val"}
_SPLIT_NAMES |= {"testing": "test"}
_FORMULA_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def open_table(path: Path, settings: DataSettings) -> Dataset | None:
    is_table = path.suffix.lower() in SUFFIXES and path.is_file()
    return read_table(path, settings) if is_table else None


def read_table(path: Path, settings: DataSettings) -> Dataset:
    sheet = read_sheet(path)
    questions = _read_questions(sheet)
    named = _column(sheet, "split").map(str.casefold).map(lambda n: _SPLIT_NAMES.get(n, n))
    unnamed = named.values == [""]
    names = SPLITS if unnamed else tuple(name for name in named.values if name)
    notes = _leaks(path, questions, named)
    if lacks_validation := "train" in names and "val" not in names:
        names += ("val",)
        notes += (f"{path.name} has no val split, so a tenth of train serves as one",)

    @cache
    def splits() -> Column:
        if unnamed:
            return Column(list(SPLITS), draw_splits(questions, settings))
        _check_split_names(sheet, named)
        return _with_validation(questions, named, settings) if lacks_validation else named

    def read(split: str, answered: bool) -> Questions:
        chosen = questions
        if split != ALL:
            chosen = questions.select(splits().codes == splits().values.index(split))
        if not answered:
            return replace(chosen, answers=None)
        _check_answers(sheet, chosen)
        return chosen

    drawn = unnamed and settings.split_by == "image"
    return Dataset("table", path, _TASK, names, read, notes, drawn, sheet, reads_all=True)


def _column(sheet: Sheet, name: str) -> Column:
    """A column as text; blank if the table has none by that name."""
    cells = sheet.column(name)
    if cells is None:
        return Column([""], np.zeros(len(sheet.rows), np.int32))
    if {list, dict}.intersection(map(type, cells)):
        row = next(row for row, cell in enumerate(cells) if isinstance(cell, list | dict))
        raise sheet.error(row, f"{name} holds several values; give one piece of text")
    return Column.of(map(cell_text, cells))


def _first_row(column: Column, code: int) -> int:
    return int(np.argmax(column.codes == code))


def _read_questions(sheet: Sheet) -> Questions:
    text = _column(sheet, "question")
    for code, question in enumerate(text.values):
        try:
            split_words(question)
        except InputError as error:
            problem = str(error) if question else "no question; fill it in, or remove the row"
            raise sheet.error(_first_row(text, code), problem) from None
    images = _find_images(sheet)
    return Questions(
        images=[Path(image) for image in images.values],
        groups=_read_groups(sheet, images),
        image_index=images.codes.astype(np.int64),
        text=text,
        types=_column(sheet, "type").map(str.casefold),
        answers=_column(sheet, "answer").as_references(),
        ids=np.arange(len(text)),  # positions in `sheet.rows`
    )


def _find_images(sheet: Sheet) -> Column:
    written = _column(sheet, "image")

    def find(name: str) -> str:
        for spelling in (name, name.replace("\\", "/")):
            with suppress(OSError, RuntimeError):  # a name too long, or an unknown ~user
                if (path := sheet.path.parent / Path(spelling).expanduser()).is_file():
                    return str(path)
        raise sheet.error(
            _first_row(written, written.values.index(name)),
            f"image '{name}' not found (paths are relative to the table's folder)"
            if name
            else "no image; name its file on every row",
        )

    return written.map(find)


def _read_groups(sheet: Sheet, images: Column) -> list[str]:
    """Each image's group, which any one of its rows may give."""
    written = _column(sheet, "group").map(str.casefold)
    groups = [""] * len(images.values)
    pairs = images.codes.astype(np.int64) * len(written.values) + written.codes
    for row in np.sort(np.unique(pairs, return_index=True)[1]).tolist():
        image, group = images.codes[row], written[row]
        if group and groups[image]:
            raise sheet.error(
                row, f"its image is in the groups {groups[image]!r} and {group!r}; choose one"
            )
        groups[image] = group or groups[image]
    return groups


def _check_answers(sheet: Sheet, questions: Questions) -> None:
    if questions.answers is None or sheet.column("answer") is None:
        raise InputError(f"{sheet.path} has no answer column; training and scoring need one")
    for code, answer in enumerate(questions.answers.values):
        if not answer or answer in _FORMULA_ERRORS:
            found = f"the answer is the formula error {answer}" if answer else "no answer"
            row = int(questions.ids[_first_row(questions.answers, code)])
            raise sheet.error(row, f"{found}; fill it in, or remove the row")


def _check_split_names(sheet: Sheet, splits: Column) -> None:
    """A mistyped name would silently take its rows out of training or scoring."""
    for code, name in enumerate(splits.values):
        if name not in SPLITS and not name.startswith(("test_", "test-", "val_", "val-")):
            raise sheet.error(
                _first_row(splits, code),
                f"the split is {name!r}; write train, val or test (or test_NAME for another)",
            )


def _leaks(path: Path, questions: Questions, splits: Column) -> tuple[str, ...]:
    """A note if the table's own splits score images, or groups, that are trained on."""
    if "train" not in splits.values:
        return ()
    pairs = zip(questions.groups, questions.images, strict=True)
    scenes = Column.of(group or str(image) for group, image in pairs).codes[questions.image_index]
    trained = splits.codes == splits.values.index("train")
    shared = len(np.intersect1d(scenes[trained], scenes[~trained]))
    note = f"{path.name}: {shared:,} image(s) or group(s) are in train and in another split"
    return (f"{note}, which flatters the scores",) if shared else ()


def _with_validation(questions: Questions, splits: Column, settings: DataSettings) -> Column:
    train = np.flatnonzero(splits.codes == splits.values.index("train"))
    held_out = draw_splits(questions.select(train), settings, SPLITS[:2]) == 1
    codes = splits.codes.copy()
    codes[train[held_out]] = len(splits.values)
    return Column([*splits.values, "val"], codes)
