"""A table, in the forms in which people save it."""

import json

import openpyxl

from python_tests.data.files import write_csv


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes on a first sheet"])
    page = book.create_sheet("questions")
    for row in rows:
        page.append(row)
    for cell in (cell for row in page.iter_rows() for cell in row if cell.data_type == "f"):
        cell.data_type = "s"  # typed after an apostrophe
    book.save(path)
    return path


def write_json_lines(path, rows):
    records = (json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:])
    path.write_text("\r\n\r\n".join(records), encoding="utf-8-sig")
    return path


def saved(name="a.csv", change=list, write=write_csv, **options):
    return lambda folder, rows: write(folder / name, change(rows), **options)


# Each writes rows, the header first and the image's path leading, as people save them.
FORMS = {
    "plain": saved(),
    "semicolons": saved(delimiter=";"),
    "tabs": saved("a.tsv", delimiter="\t"),
    "byte-order mark": saved(encoding="utf-8-sig"),
    "UTF-16": saved("a.txt", encoding="utf-16", delimiter="\t", lineterminator="\r\n"),
    "Windows-1252": saved("A.CSV", encoding="cp1252", delimiter=";"),
    "CRLF": saved(lineterminator="\r\n"),
    "all quoted": saved(quoting=1),
    "header spelling": saved(change=lambda r: [[f" {t.title()} " for t in r[0]], *r[1:]]),
    "empty rows": saved(change=lambda r: [[], r[0], ["", "", ""], *r[1:], [], [" "]]),
    "title": saved(change=lambda r: [["Survey, 2024"], [], *r], delimiter=";"),
    "backslashes": saved(change=lambda r: [[a.replace("/", "\\"), *b] for a, *b in r]),
    "other columns": saved(change=lambda r: [[n, *row[::-1], ""] for n, row in enumerate(r)]),
    "joined files": saved(change=lambda r: [*r[:2], r[0], *r[2:]]),
    "xlsx": saved("a.xlsx", lambda r: [["Survey"], [], *r], write_workbook),
    "JSON Lines": saved("a.jsonl", write=write_json_lines),
}
