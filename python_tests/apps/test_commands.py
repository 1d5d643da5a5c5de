import json
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from python_tests.data.files import write_raster
from python_tests.data.test_downloads import publish, server  # noqa: F401
from python_tests.training import cases
from rsvqa_ext.apps.cli import main
from rsvqa_ext.ops import check
from rsvqa_ext.runs import Run

QUESTIONS = ["Is there a pond?", "How many fields are there?"]


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def rsvqa(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Result(stopped.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return cases.copy_scenes(tmp_path_factory.mktemp("scenes") / "data")


@pytest.fixture(scope="module")
def run(table):
    return cases.train(table.parent.with_name("run"), data=table).path


def assert_refused(result, *words):
    assert (result.status, result.out) == (2, "")
    (message,) = [line for line in result.err.splitlines() if not line.startswith("Note: ")]
    assert all(word in message for word in words), message


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", "-m", "rsvqa_ext", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in done.stdout
    assert "rsvqa_ext.apps.cli" in done.stderr
    assert "torch" not in done.stderr


def test_train_without_data_says_that_its_scenes_are_generated(rsvqa, run, tmp_path):
    result = rsvqa("train", "--out", tmp_path, *cases.flags())
    assert result.status == 0
    assert "generated scenes" in result.err
    assert "epoch 3/3" in result.err
    assert result.out.startswith(f"{tmp_path}: kept epoch")
    cases.assert_identical(Run(tmp_path), Run(run))
    assert rsvqa("evaluate", tmp_path, "-q") == rsvqa("evaluate", run)


def test_evaluate_prints_a_table_or_json(rsvqa, run):
    scores = json.loads(rsvqa("evaluate", run, "--json").out)
    names = "overall_accuracy average_accuracy by_type questions interval shuffled_image_accuracy"
    assert scores.keys() >= set(names.split())
    assert f"{scores['overall_accuracy']:.2f}%  (95% interval" in rsvqa("evaluate", run).out
    assert rsvqa("evaluate", run, "--split", "val").out.startswith("val: ")


def test_ask_prints_lines_or_json(rsvqa, run, table):
    arguments = ("ask", run, table.with_name("0011.png"), *QUESTIONS)
    answers = json.loads(rsvqa(*arguments, "--json").out)
    assert [list(answer) for answer in answers] == [["question", "answer", "confidence"]] * 2
    assert rsvqa(*arguments).out.splitlines() == [
        f"{question}  {answer['answer']} ({answer['confidence']:.0%})"
        for question, answer in zip(QUESTIONS, answers, strict=True)
    ]


def test_bands_and_range_turn_a_16_bit_stack_into_the_same_picture(rsvqa, run, table, tmp_path):
    image = table.with_name("0011.png")
    values = np.asarray(Image.open(image)).astype(np.uint16)[..., [0, 2, 1, 0]] * 10 + 1000
    stack = write_raster(tmp_path / "stack.tif", values)
    assert_refused(rsvqa("ask", run, stack, *QUESTIONS), "stack.tif", "--bands")
    given = rsvqa("ask", run, stack, *QUESTIONS, "--bands", "4,3,2", "--range", "1000,3550")
    assert given == rsvqa("ask", run, image, *QUESTIONS)


def test_predict_writes_the_inputs_rows_in_order(rsvqa, run, table, tmp_path):
    rows = [
        {"note": str(number), "image": row["image"], "question": row["question"]}
        for number, row in enumerate(cases.read_rows(table)[::-7])
    ]
    unanswered = cases.write_rows(table.with_name("unanswered.csv"), rows)
    assert rsvqa("predict", run, unanswered, "--out", tmp_path / "out.csv").status == 0
    written = cases.read_rows(tmp_path / "out.csv")
    assert list(written[0]) == [*rows[0], "prediction", "confidence"]
    assert [{name: row[name] for name in rows[0]} for row in written] == rows
    last = written[-1]
    asked = rsvqa("ask", run, table.with_name(last["image"]), last["question"], "--json")
    (answer,) = json.loads(asked.out)
    assert last["prediction"] == answer["answer"]
    assert float(last["confidence"]) == pytest.approx(answer["confidence"], abs=1e-4)
    assert_refused(rsvqa("predict", run, unanswered, "--out", unanswered), "being read")
    assert cases.read_rows(unanswered) == rows


def test_extract_fills_the_cache_once(rsvqa, table, tmp_path, monkeypatch):
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path))
    assert "2 images, 2 newly" in rsvqa("extract", table, "--split", "val", *cases.flags()).out
    assert "12 images, 10 newly" in rsvqa("extract", table, *cases.flags()).out


def test_a_log_hears_of_long_work(rsvqa, table, tmp_path, monkeypatch):
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path))
    monkeypatch.setattr("rsvqa_ext.inference.progress.SILENCE", 0)
    assert "Extracting features: 12 of 12" in rsvqa("extract", table, *cases.flags()).err


def test_info_names_the_build_and_fails_with_a_failed_check(rsvqa, monkeypatch):
    assert json.loads(rsvqa("info", "--json").out).keys() >= {"cpu_isa", "cuda_architectures"}
    for passed, word in ((True, "ok "), (False, "FAILED")):
        checks = [check.Check("attention", "cpu", "float32", 0.5, passed)]
        monkeypatch.setattr(check, "check_ops", lambda checks=checks: checks)
        result = rsvqa("info", "--check")
        assert result.status == (not passed)
        assert result.out.splitlines()[-1].startswith(word)


def test_download_fills_a_folder_named_after_the_data(rsvqa, server, tmp_path, monkeypatch):  # noqa: F811
    publish(server, tmp_path, "rsvqa-lr")
    monkeypatch.chdir(tmp_path)
    assert rsvqa("download", "rsvqa-lr", "--quiet") == (0, "rsvqa-lr\n", "")
    assert (tmp_path / "rsvqa-lr" / "Images_LR" / "0.tif").is_file()
    assert_refused(rsvqa("download", "rsvqa"), "choose from rsvqa-lr")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], ["nowhere", "not found"]),
        (["--set", "epocs=3"], ["'epocs'", "'epochs'"]),
        (["--recipe", "easy"], ["'easy'", "easy2hard"]),
        (["--set", "val_split=dev"], ["no split 'dev'"]),
        (["--set", "precision=float16"], ["float16", "CUDA"]),
        (["--set", "start_from=nowhere"], ["nowhere", "does not exist"]),
        (["--device", "tpu"], ["no device 'tpu'"]),
        (["--bands", "1,2,9"], ["3 band(s)"]),
        (["--range", "white"], ["range"]),
    ],
)
def test_bad_input_to_train_gives_one_message_and_no_folder(rsvqa, tmp_path, arguments, words):
    assert_refused(rsvqa("train", "--out", tmp_path / "run", *cases.flags(), *arguments), *words)
    assert not (tmp_path / "run").exists()


def test_a_damaged_image_is_named(rsvqa, run, tmp_path):
    table = cases.copy_scenes(tmp_path / "data")
    image = table.with_name("0009.png")
    image.write_bytes(image.read_bytes()[:200])
    assert_refused(rsvqa("train", table, "--out", tmp_path / "run", *cases.flags()), "0009.png")
    assert not (tmp_path / "run").exists()
    assert_refused(rsvqa("ask", run, image, *QUESTIONS), "0009.png")


def test_an_out_that_holds_a_run_or_is_a_file_is_left_alone(rsvqa, run, table):
    before = cases.contents(run.parent)
    assert_refused(rsvqa("train", "--out", run), "already holds a run", "--resume")
    assert_refused(rsvqa("train", "--out", table), "is a file")
    assert_refused(rsvqa("train", "--out", table / "run", *cases.flags()), "questions.csv")
    assert cases.contents(run.parent) == before


def test_arguments_in_the_wrong_place_are_named(rsvqa, run, table):
    assert_refused(rsvqa("evaluate", table.parent), "has no run.json")
    assert_refused(rsvqa("evaluate", run, "--split", "dev"), "no split 'dev'")
    assert_refused(rsvqa("ask", run, *QUESTIONS), QUESTIONS[0])
