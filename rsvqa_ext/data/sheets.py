"""Reading the cells of a CSV, TSV, xlsx or JSON Lines file, as people save them."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec

from rsvqa_ext.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".ndjson")
_NEEDED = {"image", "question"}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows

_Rows = Iterator[tuple[int, Sequence[Any]]]

# A GIS export has each row's outline in one cell, past the default of 128 KiB.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows under the header, without the empty ones. Cells keep the type they were saved in."""

    path: Path
    header: list[str]
    rows: list[Sequence[Any]]  # each as long as the header
    numbers: list[int]  # where a spreadsheet or an editor shows each row

    def column(self, name: str) -> list[Any] | None:
        found = [i for i, title in enumerate(self.header) if column_name(title) == name]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {name}; keep one")
        return [row[found[0]] for row in self.rows] if found else None

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self.numbers[row]}: {problem}")


def column_name(title: Any) -> str:
    return cell_text(title).casefold()


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # the digits that a spreadsheet shows
    return "" if cell is None else str(cell).removesuffix(" 00:00:00")


def read_text(path: Path) -> str:
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1.0)
    # Left to its own ranking, the library reads about one UTF-8 table in a hundred as "ZÃ¼rich".
    match = max(matches, key=lambda m: m.encoding == "utf_8" and m.multi_byte_usage, default=None)
    if match is None:
        raise InputError(f"{path} is not text; save it as UTF-8")
    return str(match)


def read_sheet(path: Path) -> Sheet:
    suffix = path.suffix.lower()
    try:
        if suffix == ".xlsx":
            sheet = _read_workbook(path)
        elif suffix in (".jsonl", ".ndjson"):
            sheet = _read_json_lines(path)
        else:
            sheet = _read_delimited(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if sheet is None:
        raise InputError(
            f"{path} has no header row with the columns image and question; add one "
            "(answer, type, split and group are the other columns that are read)"
        )
    if not sheet.rows:
        raise InputError(f"{path} has no rows under its header; add questions")
    return sheet


def _under_header(path: Path, rows: _Rows, delimiter: str = ",") -> Sheet | None:
    """The table that starts at the first row to name the needed columns."""
    top = (row for _, row in itertools.islice(rows, _HEADER_WITHIN))
    titles = next((row for row in top if _NEEDED.issubset(map(column_name, row))), None)
    if titles is None:
        return None
    sheet = Sheet(path, [cell_text(title) for title in titles], [], [])
    names, width = [column_name(title) for title in titles], len(titles)
    image = names.index("image")
    for number, row in rows:
        if len(row) != width:
            if any(map(cell_text, row[width:])):
                raise InputError(
                    f"{path}, row {number}: {len(row)} cells under a header of {width}; "
                    f"name every column, and put text that contains {delimiter!r} in double quotes"
                )
            row = [*row[:width], *[None] * (width - len(row))]
        # Files that were joined end to end repeat the header.
        if column_name(row[image]) in ("", "image") and (
            not any(map(cell_text, row)) or list(map(column_name, row)) == names
        ):
            continue
        sheet.rows.append(tuple(row))
        sheet.numbers.append(number)
    return sheet


def _read_delimited(path: Path) -> Sheet | None:
    lines = io.StringIO(read_text(path), newline="").readlines()
    for delimiter in _DELIMITERS:
        for start, line in enumerate(lines[:_HEADER_WITHIN]):
            if _NEEDED.issubset(column_name(cell).strip('"') for cell in line.split(delimiter)):
                return _under_header(path, _records(path, lines, start, delimiter), delimiter)
    return None


def _records(path: Path, lines: list[str], start: int, delimiter: str) -> _Rows:
    records = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    first = start
    try:
        for record in records:
            end = start + records.line_num
            if end - first > 1:  # An unclosed quote must not swallow the rows after it.
                next(csv.reader(lines[first:end], records.dialect, strict=True))
            yield first + 1, record
            first = end
    except csv.Error as error:
        raise InputError(f"{path}, row {first + 1}: {error}; check its double quotes") from error


def _read_json_lines(path: Path) -> Sheet | None:
    decoder = msgspec.json.Decoder(dict[str, Any])
    titles: dict[str, str] = {}
    records, numbers = [], []
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
        except msgspec.DecodeError as error:
            raise InputError(
                f"{path}, row {number}: {error}; write one JSON object on each line"
            ) from error
        records.append({titles.setdefault(column_name(k), k): v for k, v in record.items()})
        numbers.append(number)
    header = list(titles.values())
    rows: list[Sequence[Any]] = [[record.get(title) for title in header] for record in records]
    return Sheet(path, header, rows, numbers) if _NEEDED.issubset(titles) else None


def _read_workbook(path: Path) -> Sheet | None:
    import openpyxl  # It takes a fifth of a second to import.

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            pages = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            sheets = {page.title: _under_header(path, _cells(page)) for page in pages}
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is damaged or is not an xlsx file; save it again") from error
    tables = {title: sheet for title, sheet in sheets.items() if sheet and sheet.rows}
    if len(tables) > 1:
        raise InputError(f"{path} has questions on the sheets {', '.join(tables)}; keep one")
    return next(iter(tables.values()), next(filter(None, sheets.values()), None))


def _cells(page: Any) -> _Rows:
    """The rows with content, at one width: a remark beside the table is in an unnamed column."""
    page.reset_dimensions()  # Some writers declare a wrong size.
    rows = {n: cells for n, row in enumerate(page.iter_rows(), 1) if (cells := _shown(row))}
    columns = sorted(set().union(*rows.values()))
    return ((number, [cells.get(column) for column in columns]) for number, cells in rows.items())


def _shown(row: Iterable[Any]) -> dict[int, Any]:
    """The values by column; a number that is formatted as 007 is that text."""
    return {
        column: str(cell.value).zfill(len(cell.number_format))
        if type(cell.value) is int and re.fullmatch("00+", cell.number_format)
        else cell.value
        for column, cell in enumerate(row)
        if cell.value is not None
    }
