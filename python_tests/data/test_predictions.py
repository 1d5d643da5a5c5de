import json

import openpyxl
import pytest

from python_tests.data.files import read_csv, write_csv, write_picture, write_rsvqa
from rsvqa_ext.data import check_predictions_path, open_data, write_predictions
from rsvqa_ext.errors import InputError

FORMULA = '=HYPERLINK("a";"b")'
ROWS = [
    ["Site", "image", "question", "prediction"],
    ["007", "a.png", 'Größe, "big"?', "old"],
    ["-3.5", "a.png", FORMULA, ""],
]


@pytest.fixture
def dataset(tmp_path):
    write_picture(tmp_path / "a.png")
    return open_data(write_csv(tmp_path / "in.csv", ROWS, "cp1252", delimiter=";"))


def predict(dataset, out, predictions=("007", "@home")):
    questions = dataset.split("all", answered=False)
    write_predictions(out, dataset, questions, predictions, [0.25, 0.987654])
    return out


def read_workbook(path):
    header, *rows = openpyxl.load_workbook(path, data_only=True).active.values
    return [{k: v or "" for k, v in zip(header, row, strict=True)} for row in rows]


READERS = {
    "csv": read_csv,
    "tsv": lambda path: read_csv(path, delimiter="\t"),
    "xlsx": read_workbook,
    "jsonl": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
    "json": lambda path: json.loads(path.read_bytes()),
}


@pytest.mark.parametrize("suffix", READERS)
def test_rows_keep_their_order_and_cells_and_text_stays_text(dataset, tmp_path, suffix):
    first, second = READERS[suffix](predict(dataset, tmp_path / "new" / f"out.{suffix}"))
    lead = "'" if suffix in ("csv", "tsv") else ""
    assert list(first) == ["Site", "image", "question", "prediction_1", "prediction", "confidence"]
    assert list(first.values())[:5] == [*ROWS[1], "007"]
    assert list(second.values())[:5] == ["-3.5", "a.png", lead + FORMULA, "", f"{lead}@home"]
    assert [float(row["confidence"]) for row in (first, second)] == [0.25, 0.9877]


def test_a_data_sets_predictions_name_each_question(tmp_path):
    image = write_picture(tmp_path / "Images_LR/5.tif")
    rows = [(5, "presence", "A road?", "yes"), (5, "count", "Roads?", "2")]
    dataset = open_data(write_rsvqa(tmp_path, "LR", {"val": rows}))
    second = read_csv(predict(dataset, tmp_path / "out.csv", ["no", "0"]))[1]
    assert list(second.values()) == ["1", str(image), "Roads?", "count", "0", "0.9877"]


@pytest.mark.parametrize(
    ("name", "problem"),
    [("in.csv", "the table being read"), ("a.png", "end the"), ("a.png/b.csv", "cannot write")],
)
def test_a_wrong_destination_is_refused_before_the_work(dataset, tmp_path, name, problem):
    with pytest.raises(InputError, match=problem):
        check_predictions_path(tmp_path / name, dataset)


def test_a_failed_write_leaves_the_earlier_file(dataset, tmp_path):
    earlier = predict(dataset, tmp_path / "out.csv").read_bytes()
    with pytest.raises(ValueError, match="shorter"):
        predict(dataset, tmp_path / "out.csv", ["too few"])
    assert (tmp_path / "out.csv").read_bytes() == earlier
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "in.csv", "out.csv"]
