"""Data sets and tables through `train`, `evaluate` and `predict`."""

import json
import shutil

import numpy as np
import pytest

from python_tests.data.commands import result, run, train
from python_tests.data.files import (
    HEADER,
    read_csv,
    write_csv,
    write_picture,
    write_rsvqa,
    write_vqa_v2,
)
from python_tests.data.forms import FORMS

TYPED = [*HEADER, "type"]


def generated_lr(folder):
    random = np.random.default_rng(0)
    splits = {"train": [], "val": []}
    for image in range(12):
        write_picture(folder / f"Images_LR/{image}.tif", image)
        for kind in ("roads", "cafés", "parks, or farms"):
            count = int(random.choice([0, 0, 7, 10, 11, 1500]))
            splits["train" if image < 6 else "val"] += [
                (image, "count", f"How many  {kind}?", str(count)),
                (image, "presence", f"Are there {kind}?", "yes" if count else "no"),
            ]
    return splits


def real_lr(folder, source):
    """Seven images of the training set, whose counts are raw, as two splits."""
    questions, answers = (
        [
            r
            for r in json.loads((source / f"LR_split_train_{part}.json").read_bytes())[part]
            if r["active"]
        ]
        for part in ("questions", "answers")
    )
    answer = {record["question_id"]: record["answer"] for record in answers}
    rows = [(q["img_id"], q["type"], q["question"], answer[q["id"]]) for q in questions]
    images = sorted({row[0] for row in rows})[:7]
    (folder / "Images_LR").mkdir()
    for image in images:
        shutil.copyfile(source / f"Images_LR/{image}.tif", folder / f"Images_LR/{image}.tif")
    parts = {"train": images[:4], "val": images[4:]}
    return {split: [row for row in rows if row[0] in own] for split, own in parts.items()}


@pytest.fixture(scope="module", params=["generated", "real"])
def lr(request, tmp_path_factory):
    """A folder of RSVQA-LR, its validation questions as rows, and a run trained on it."""
    folder = tmp_path_factory.mktemp("lr")
    if request.param == "real":
        splits = real_lr(folder, request.getfixturevalue("real_data") / "rsvqa-lr")
    else:
        splits = generated_lr(folder)
    write_rsvqa(folder, "LR", splits)
    rows = [[f"Images_LR/{i}.tif", text, answer, kind] for i, kind, text, answer in splits["val"]]
    assert any(answer.isdigit() and int(answer) > 10 for _, _, answer, _ in rows)
    return folder, rows, train(tmp_path_factory.mktemp("lr-run") / "run", folder, epochs=4)


def predictions(trained, data, out, *options):
    run("predict", trained, data, "--out", out, *options)
    return [(row["prediction"], row["confidence"]) for row in read_csv(out)]


def test_a_table_with_raw_counts_gets_the_folders_score(lr, tmp_path):
    folder, rows, trained = lr
    table = write_csv(folder / "table.csv", [TYPED, *rows])
    of_table, of_folder = (
        result("evaluate", trained, table, "--split=all"),
        result("evaluate", trained, "--split=val"),
    )
    assert of_table | {"split": "val"} == of_folder

    def binned(answer):
        if not answer.isdigit() or answer == "0":
            return answer
        edges = [
            (low, high) for low, high in ((0, 10), (10, 100), (100, 1000)) if int(answer) <= high
        ]
        return "between {} and {}".format(*edges[0]) if edges else "more than 1000"

    predicted = predictions(trained, table, tmp_path / "out.csv")
    right = [answer == binned(row[2]) for (answer, _), row in zip(predicted, rows, strict=True)]
    assert 0 < of_table["overall_accuracy"] == pytest.approx(100 * np.mean(right), abs=0.01)


def test_every_saved_form_gets_the_folders_predictions(lr, tmp_path):
    folder, rows, trained = lr
    expected = predictions(trained, folder, tmp_path / "out.csv", "--split=val")
    assert len(set(expected)) > 5
    for form, save in FORMS.items():
        table = save(folder, [TYPED, *rows])
        assert predictions(trained, table, tmp_path / "out.csv") == expected, form


def test_a_bare_table_trains_and_its_answers_come_back_as_written(tmp_path):
    answers = {"Which code?": "007", "Which crop?": "None", "Which region?": "NA", "Sum?": "=1+2"}
    for image in range(10):
        write_picture(tmp_path / f"{image}.png", image)
    rows = [[f"{image}.png", *pair] for image in range(10) for pair in answers.items()]
    table = FORMS["xlsx"](tmp_path, [HEADER, *rows])
    trained = train(tmp_path / "run", table, epochs=30, val_split="none")
    run("predict", trained, table, "--out", tmp_path / "out.jsonl")
    written = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [[row["image"], row["question"], row["prediction"]] for row in written] == rows

    unseen = [[image, text, answer.replace("NA", "EU").upper()] for image, text, answer in rows]
    score = result("evaluate", trained, write_csv(tmp_path / "new.csv", [HEADER, *unseen]))
    assert (score["overall_accuracy"], score["questions"], score["left_out"]) == (75, 8, 32)


def test_a_faulty_row_stops_a_command_before_it_writes(tmp_path):
    table = write_csv(tmp_path / "a.csv", [HEADER, ["gone.png", "A road?", "yes"]])
    printed = run("train", table, "--out", tmp_path / "run", status=2)
    assert "a.csv, row 2: image 'gone.png' not found" in printed.err
    assert list(tmp_path.iterdir()) == [table]


def test_vqa_v2_is_trained_scored_by_answer_type_and_sent_to_the_server(tmp_path):
    def write(split, references):
        kinds = {"Is it red?": "yes/no", "How many?": "number", "What is it?": "other"}
        rows = [
            (10 * image + number, image, text, kind, references and references[number])
            for image in range(2)
            for number, (text, kind) in enumerate(kinds.items())
        ]
        write_vqa_v2(tmp_path, split, rows)
        for image in range(2):
            write_picture(tmp_path / split / f"COCO_{split}_{image:012d}.jpg", [image, len(split)])

    write("train2014", [["yes"] * 10, ["2"] * 10, ["cat"] * 10])
    write("val2014", [["yes"] * 10, ["two"] * 2 + ["3"] * 8, ["a cat"] + ["dog"] * 9])
    write("test2015", None)
    trained = train(tmp_path / "run", tmp_path, epochs=30)
    score = result("evaluate", trained, "--split=val")
    assert score["by_type"] == pytest.approx({"yes/no": 100, "number": 60, "other": 30})
    run("predict", trained, tmp_path, "--out", tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    answers = dict(zip((0, 1, 2, 10, 11, 12), ["yes", "2", "cat"] * 2, strict=True))
    assert results == [{"question_id": n, "answer": answer} for n, answer in answers.items()]


@pytest.mark.parametrize(
    ("name", "epochs", "types"),
    [
        ("rsvqa-hr", 3, {"presence", "count", "area", "comp"}),
        pytest.param("rsivqa", 12, {"yes/no", "number", "other"}, marks=pytest.mark.release),
    ],
)
def test_the_other_real_data_sets_are_learnt(real_data, tmp_path, name, epochs, types):
    trained = train(tmp_path / "run", real_data / name, epochs=epochs)
    score = result("evaluate", trained, "--split=val")
    assert set(score["by_type"]) == types
    assert score["overall_accuracy"] > 40  # The commonest answers score 35 and 14.


def test_generated_scenes_need_the_picture(tmp_path):
    scores = [
        result("evaluate", train(tmp_path / name, "--recipe", name, scenes=400, epochs=10))
        for name in ("easy2hard", "question-only")
    ]
    seeing, blind = (score["overall_accuracy"] for score in scores)
    assert seeing > blind + 15
