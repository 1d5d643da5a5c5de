"""Writing predictions beside their questions, in a form where text stays text."""

import csv
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rsvqa_ext.data.dataset import Dataset
from rsvqa_ext.data.outputs import check_output, replacing
from rsvqa_ext.data.questions import Questions
from rsvqa_ext.data.sheets import cell_text, column_name
from rsvqa_ext.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json")
_WORKBOOK_ROWS = 1_048_575
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-]?[0-9]*[.,]?[0-9]*([eE][+-]?[0-9]+)?\s*")

_Rows = Iterator[Sequence[Any]]  # the header first


def check_predictions_path(out: str | os.PathLike[str], dataset: Dataset) -> Path:
    """Refuses a path that cannot take the predictions, before the work of making them."""
    return check_output(out, _SUFFIXES, dataset.path, "table")


def write_predictions(
    out: str | os.PathLike[str],
    dataset: Dataset,
    questions: Questions,
    predictions: Sequence[str],
    confidence: ArrayLike,
) -> None:
    """A table in the format that `out` ends in; for VQA-v2, `.json` is the server's results."""
    out = check_predictions_path(out, dataset)
    suffix = out.suffix.lower()
    if suffix == ".xlsx" and len(questions) > _WORKBOOK_ROWS:
        raise InputError(f"{out}: a workbook cannot hold {len(questions):,} rows; write .csv")
    if suffix == ".json" and dataset.name == "vqa-v2":
        # Keyed by id, since the questions of test-dev are also in test.
        results = dict(zip(questions.ids.tolist(), predictions, strict=True))
        rows: _Rows = iter([("question_id", "answer"), *results.items()])
    else:
        rows = _with_predictions(_input_rows(dataset, questions), predictions, confidence)
    writers: dict[str, Callable[[Path, _Rows], None]] = {
        ".csv": lambda path, rows: write_delimited(path, rows, ","),
        ".tsv": lambda path, rows: write_delimited(path, rows, "\t"),
        ".xlsx": _write_workbook,
        ".jsonl": _write_json_lines,
        ".json": _write_json,
    }
    with replacing(out) as partial:
        writers[suffix](partial, rows)


def _input_rows(dataset: Dataset, questions: Questions) -> _Rows:
    ids = questions.ids.tolist()
    if dataset.sheet is not None:
        yield dataset.sheet.header
        yield from (dataset.sheet.rows[row] for row in ids)
        return
    images = [str(image) for image in questions.images]
    yield ("question_id", "image", "question", "type")
    names = (images[image] for image in questions.image_index.tolist())
    yield from zip(ids, names, questions.text.tolist(), questions.types.tolist(), strict=True)


def _with_predictions(rows: _Rows, predictions: Sequence[str], confidence: ArrayLike) -> _Rows:
    header = list(next(rows))
    # Columns from an earlier prediction are kept, under another name.
    for added in ("prediction", "confidence"):
        names = [column_name(title) for title in header]
        free = next(f"{added}_{n}" for n in range(1, len(names) + 2) if f"{added}_{n}" not in names)
        header = [free if column_name(title) == added else title for title in header]
    yield [*header, "prediction", "confidence"]
    rounded = np.asarray(confidence, np.float64).round(4).tolist()
    for row, prediction, share in zip(rows, predictions, rounded, strict=True):
        yield [*row, prediction, share]


def write_delimited(path: Path, rows: _Rows, delimiter: str) -> None:
    """No cell of it runs as a formula."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe leads it."""
    text = cell if isinstance(cell, str) else _flat(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _flat(cell: Any) -> str:
    return msgspec.json.encode(cell).decode() if isinstance(cell, list | dict) else cell_text(cell)


def _write_workbook(path: Path, rows: _Rows) -> None:
    import openpyxl  # It takes a fifth of a second to import.
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("predictions")

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str | list | dict):
            return value
        text = value if isinstance(value, str) else _flat(value)
        cell = WriteOnlyCell(page, ILLEGAL_CHARACTERS_RE.sub(" ", text))
        cell.data_type = "s"  # not a formula, even after "="
        return cell

    for row in rows:
        page.append([as_cell(value) for value in row])
    book.save(path)


def _records(rows: _Rows) -> Iterator[dict[str, Any]]:
    header = list(next(rows))
    keys = [t if t and t not in header[:i] else f"column_{i + 1}" for i, t in enumerate(header)]
    return (dict(zip(keys, row, strict=True)) for row in rows)


def _write_json_lines(path: Path, rows: _Rows) -> None:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(record) + b"\n" for record in _records(rows))


def _write_json(path: Path, rows: _Rows) -> None:
    path.write_bytes(msgspec.json.encode(list(_records(rows))))
