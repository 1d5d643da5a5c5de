import shutil

import numpy as np
import pytest
from PIL import Image

from python_tests.data.files import write_level_2a, write_raster
from python_tests.training import cases
from rsvqa_ext import InputError, load
from rsvqa_ext.features import Extractor

QUESTION = "Is it a rural or an urban area?"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return cases.copy_scenes(tmp_path_factory.mktemp("scenes") / "data", 30)


@pytest.fixture(scope="module")
def run(table):
    return cases.train(table.parent.with_name("run"), {"epochs": 5}, table).path


@pytest.fixture
def answerer(run):
    return load(run, device="cpu")


@pytest.fixture
def image(table):
    return table.with_name("0029.png")


@pytest.fixture
def extractions(monkeypatch):
    """The pictures that have gone through the backbone."""
    seen, run = [], Extractor._run

    def counted(self, pictures, resized):
        seen.extend(pictures)
        return run(self, pictures, resized)

    monkeypatch.setattr(Extractor, "_run", counted)
    return seen


def assert_same(answers, expected):
    assert [(a.question, a.answer) for a in answers] == [(a.question, a.answer) for a in expected]
    confidences = pytest.approx([answer.confidence for answer in expected], abs=1e-5)
    assert [answer.confidence for answer in answers] == confidences


def test_a_path_a_pil_image_and_an_array_get_one_answer(answerer, image):
    sources = (image, str(image), Image.open(image), np.asarray(Image.open(image)))
    (answer,) = {answerer.ask(source, QUESTION) for source in sources}
    assert str(answer) == answer.answer
    assert 0 < answer.confidence <= 1


def test_questions_asked_together_get_the_answers_that_they_get_alone(answerer, table, image):
    questions = [row["question"] for row in cases.read_rows(table)][:60]  # more than one pass
    assert_same(answerer.ask(image, questions), [answerer.ask(image, q) for q in questions])
    assert answerer.ask(image, []) == []


def test_ask_predict_and_evaluate_agree(answerer, table):
    rows = [row for row in cases.read_rows(table) if row["split"] == "test"]
    asked = [answerer.ask(table.with_name(row["image"]), row["question"]) for row in rows]
    assert_same(answerer.predict(table, split="test"), asked)
    right = np.array([a.answer == row["answer"] for a, row in zip(asked, rows, strict=True)])
    counts = np.array([row["type"] == "count" for row in rows])
    result = answerer.evaluate()
    assert (result.split, result.questions, result.images) == ("test", len(rows), 5)
    assert result.overall_accuracy == pytest.approx(100 * right.mean())
    assert result.by_type["count"] == pytest.approx(100 * right[counts].mean())
    assert result.interval[0] <= result.overall_accuracy <= result.interval[1]


def test_with_two_images_shuffling_swaps_them(answerer, table):
    swap = {"0028.png": "0029.png", "0029.png": "0028.png"}
    rows = [row for row in cases.read_rows(table) if row["image"] in swap]
    swapped = [row | {"image": swap[row["image"]]} for row in rows]
    straight = answerer.evaluate(cases.write_rows(table.with_name("straight.csv"), rows))
    crossed = answerer.evaluate(cases.write_rows(table.with_name("crossed.csv"), swapped))
    assert straight.shuffled_image_accuracy == pytest.approx(crossed.overall_accuracy)
    assert crossed.shuffled_image_accuracy == pytest.approx(straight.overall_accuracy)


def test_an_image_seen_before_skips_the_backbone_until_it_is_replaced(
    answerer, table, tmp_path, extractions
):
    path, other = shutil.copy(table.with_name("0000.png"), tmp_path), table.with_name("0001.png")
    first = answerer.ask(path, QUESTION)
    answerer.ask(path, "Is there a pond?")
    assert len(extractions) == 1
    shutil.copy(other, path)
    assert first != answerer.ask(path, QUESTION) == answerer.ask(Image.open(other), QUESTION)


def test_with_the_cache_a_later_process_skips_the_backbone(
    run, image, tmp_path, monkeypatch, extractions
):
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path))
    first, second = (load(run, cache=True).ask(image, QUESTION) for _ in range(2))
    assert len(extractions) == 1
    monkeypatch.setenv("RSVQA_CACHE", str(image))  # where nothing can be written
    assert first == second == load(run, cache=True).ask(image, QUESTION)


def test_a_table_without_splits_is_scored_on_images_that_the_run_never_saw(answerer, table):
    rows, columns = cases.read_rows(table), ["image", "question", "answer"]
    result = answerer.evaluate(cases.write_rows(table.with_name("unsplit.csv"), rows, columns))
    assert result.left_out == sum(row["split"] != "test" for row in rows)
    assert result.overall_accuracy == answerer.evaluate().overall_accuracy
    seen = cases.write_rows(table.with_name("seen.csv"), rows[:30], columns)
    with pytest.raises(InputError, match="--split all"):
        answerer.evaluate(seen)
    assert answerer.evaluate(seen, "all").questions == 30


def test_a_new_tile_of_a_scene_that_was_trained_on_is_left_out(answerer, table):
    rows = cases.read_rows(table)
    tile = next(row["image"] for row in rows if row["split"] == "test")
    trained = next(row["image"] for row in rows if row["split"] == "train")
    rows = [row | {"group": "a" if row["image"] in (tile, trained) else ""} for row in rows]
    columns = ["image", "question", "answer", "group"]
    result = answerer.evaluate(cases.write_rows(table.with_name("grouped.csv"), rows, columns))
    assert result.left_out == sum(row["split"] != "test" or row["image"] == tile for row in rows)


@pytest.mark.parametrize("name", ["run.json", "metrics.jsonl", "../data/questions.csv"])
def test_predictions_replace_neither_the_run_nor_its_training_table(answerer, run, table, name):
    new = cases.write_rows(table.with_name("new.csv"), cases.read_rows(table)[:2])
    before = (run / name).read_bytes()
    with pytest.raises(InputError, match="give the output another name"):
        answerer.predict(new, run / name)
    assert (run / name).read_bytes() == before
    answerer.predict(new, run / "predictions.json")


def test_an_output_under_a_tilde_goes_to_the_home_folder(answerer, table, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    answerer.predict(table, "~/answers.csv", "test")
    assert [path.name for path in tmp_path.iterdir()] == ["answers.csv"]


def test_bands_and_range_may_come_from_numpy(run):
    plain = load(run, bands=[3, 2, 1], range=(0, 250)).evaluate()
    low, high = np.percentile([0, 250], [0, 100])
    assert load(run, bands=np.array([3, 2, 1]), range=(low, high)).evaluate() == plain
    with pytest.raises(InputError, match="range"):
        load(run, range=255)


def test_a_question_that_is_not_text_is_refused(answerer, image):
    with pytest.raises(InputError, match="nan is not text"):
        answerer.ask(image, [QUESTION, float("nan")])


def test_a_score_on_training_images_says_so(answerer, capsys):
    answerer.evaluate(split="train")
    assert "flatters" in capsys.readouterr().err


def test_an_answer_unseen_in_training_counts_as_wrong(answerer, table):
    rows = [row for row in cases.read_rows(table) if row["split"] == "test"]
    doubled = rows + [row | {"answer": "never seen"} for row in rows]
    result = answerer.evaluate(cases.write_rows(table.with_name("unseen.csv"), doubled))
    assert result.questions == len(doubled)
    assert result.overall_accuracy == pytest.approx(answerer.evaluate().overall_accuracy / 2)


def test_a_run_applies_its_own_bins_to_raw_counts(table, tmp_path):
    answerer = load(cases.train(tmp_path, {"answer_bins": "counts"}, table).path)
    rows = [
        row | {"answer": "between 0 and 10"} if row["answer"] in ("1", "2", "3") else row
        for row in cases.read_rows(table)
    ]
    binned = cases.write_rows(table.with_name("binned.csv"), rows)
    assert "2" not in answerer.manifest.answers
    assert answerer.evaluate(table) == answerer.evaluate(binned)


def test_a_model_trained_on_8_bits_reads_level_2a_with_a_range(run, answerer, image, tmp_path):
    scene = write_level_2a(tmp_path, np.asarray(Image.open(image)))
    with pytest.raises(InputError, match="--range"):
        answerer.ask(scene, QUESTION)
    stretched = load(run, range=(1000, 3550), device="cpu")
    assert stretched.ask(scene, QUESTION) == answerer.ask(image, QUESTION)


def test_bands_and_range_are_stored_and_applied_when_answering(answerer, table, image, tmp_path):
    rows = cases.read_rows(table)
    for name in {row["image"] for row in rows}:
        rgb = np.asarray(Image.open(table.with_name(name))).astype(np.uint16) * 10
        write_raster(tmp_path / f"{name}.tif", rgb[..., [0, 2, 1, 0]])
    stacks = [row | {"image": f"{row['image']}.tif"} for row in rows]
    settings = {"epochs": 5, "bands": [4, 3, 2], "range": [0, 2550]}
    run = cases.train(tmp_path / "run", settings, cases.write_rows(tmp_path / "q.csv", stacks))
    answer = load(run.path, device="cpu").ask(tmp_path / f"{image.name}.tif", QUESTION)
    assert answer == answerer.ask(image, QUESTION)


def test_unknown_words_and_a_strange_picture_are_pointed_out(answerer, capsys):
    answerer.ask(np.full((64, 64, 3), 9, np.uint8), "Is there a zeppelin?")
    notes = capsys.readouterr().err
    assert "zeppelin" in notes
    assert "brightness" in notes


@pytest.mark.parametrize("question", ["", "?", "pond " * 300])
def test_an_empty_or_vast_question_is_refused(answerer, image, question):
    with pytest.raises(InputError, match="the question"):
        answerer.ask(image, question)


def test_an_absent_device_is_named(run):
    with pytest.raises(InputError, match=r"no device 'cuda:99'.*cpu"):
        load(run, device="cuda:99")
