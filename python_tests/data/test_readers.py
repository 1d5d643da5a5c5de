import json
from collections import Counter

import numpy as np
import pytest

from python_tests.data.files import write_picture, write_rsvqa, write_vqa_v2
from rsvqa_ext.data import BINS, DataSettings, image_digests, open_data, write_predictions
from rsvqa_ext.errors import InputError

RSVQA = {
    "train": [(3, "count", "How many  roads?", "11"), (2, "presence", "A road?", "yes")],
    "val": [(0, "count", "How many parks?", "between 0 and 10"), (0, "area", "Area?", "811m2")],
}


def rsvqa(folder, prefix="LR", images="Images_LR", splits=RSVQA):
    for image in range(4):
        write_picture(folder / images / f"{image}.tif", image)
    return write_rsvqa(folder, prefix, splits)


@pytest.mark.parametrize("images", ["Images_LR", "Images_LR/Images_LR"])
def test_rsvqa_lr_is_looked_up_by_id_and_its_counts_are_binned(tmp_path, images):
    dataset = open_data(rsvqa(tmp_path, images=images))
    train = dataset.split("train")
    assert (dataset.name, dataset.splits) == ("rsvqa-lr", ("train", "val"))
    assert [train.images[i].name for i in train.image_index] == ["3.tif", "2.tif"]
    assert train.groups == ["scene_1", "scene_1"]
    assert dataset.task.truth(train).tolist() == ["between 10 and 100", "yes"]
    assert dataset.task.weights(train).tolist() == [4, 1]
    everything = dataset.split("all")
    assert everything.ids.tolist() == [0, 1, 2, 3]
    assert [everything.images[i].stem for i in everything.image_index] == list("3200")
    assert everything.answers.tolist() == ["11", "yes", "between 0 and 10", "811m2"]


def test_rsvqa_hr_bins_areas_and_has_a_second_test_set(tmp_path):
    splits = {"test": RSVQA["train"], "test_phili": RSVQA["val"][1:]}
    dataset = open_data(rsvqa(tmp_path, "USGS", "Data", splits))
    assert dataset.task.truth(dataset.split("test")).tolist() == ["11", "yes"]
    assert dataset.task.truth(dataset.split("test_phili")).tolist() == ["between 100 and 1000"]
    with pytest.raises(InputError, match="no split 'val'; choose from test, test_phili, all"):
        dataset.split("val")


def test_the_bins_are_a_setting(tmp_path):
    dataset = open_data(rsvqa(tmp_path), DataSettings(answer_bins="none"))
    assert dataset.task.truth(dataset.split("train"))[0] == "11"


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("Images_LR/3.tif", None, r"3\.tif not found \(1 of 2 are missing\)"),
        ("LR_split_train_answers.json", None, r"answers\.json cannot be read"),
        ("LR_split_train_answers.json", '{"answers": []}', "no answer to question 0"),
        ("LR_split_train_questions.json", '{"questions": [{"id', r"questions\.json is damaged"),
        ("USGS_split_val_questions.json", "", "holds RSVQA-LR and RSVQA-HR"),
    ],
)
def test_a_faulty_rsvqa_folder_is_refused(tmp_path, name, content, problem):
    path = rsvqa(tmp_path) / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(InputError, match=problem):
        open_data(tmp_path).split("train")


def rsivqa_part(folder, part, name, lines, images):
    for image in images:
        write_picture(folder / part / "images" / image, list(f"{part}{image}".encode()))
    (folder / part).mkdir(exist_ok=True)
    (folder / part / name).write_text("\r\n".join(lines))


def numbered_part(folder, part, name, count=20):
    lines = [f"{n:05d}: {q}?yes" for n in range(count) for q in ("is it", "is it not", "or")]
    rsivqa_part(folder, part, name, lines, [f"{n:05d}.jpg" for n in range(count)])


def test_rsivqa_finds_each_parts_images_and_says_what_is_left_out(tmp_path):
    ucm = ["1.tif:How many cars?Twenty-one ", "", "102.tif:Is it a plane?Yes", "3.tif:Theme?farm"]
    rsivqa_part(tmp_path, "UCM", "ucm_vqa.txt", ucm, ["a/agricultural00.tif", "airplane01.tif"])
    rsivqa_part(tmp_path, "Sydney", "sydney_vqa.txt", ["1.tif:Theme?one way"], ["1.tif"])
    rsivqa_part(tmp_path, "DOTA", "dota_val_vqa2.txt", ["P0003: how many ships?4"], ["P0003.png"])
    dataset = open_data(tmp_path)
    questions = dataset.split("all")
    assert questions.image_ids == ["agricultural00", "airplane01", "1", "P0003"]
    assert questions.answers.tolist() == ["21", "Yes", "one way", "4"]
    assert questions.types.tolist() == ["number", "yes/no", "other", "number"]
    assert dataset.task.weights(questions).tolist() == [3, 1, 2, 3]
    for left_out in ("UCM (1 of 3 questions", "AID (no rsicd_vqa.txt)", "no dota_train_vqa2.txt"):
        assert left_out in dataset.notes[0]


def test_rsivqa_is_split_by_image_and_a_new_part_moves_nothing(tmp_path):
    def images(split):
        return {p for p in open_data(tmp_path).split(split).images if "HRRSD" in p.parts}

    numbered_part(tmp_path, "HRRSD", "opt_val_vqa.txt")
    before = [images(split) for split in ("train", "val", "test")]
    assert [len(split) for split in before] == [16, 2, 2]
    assert len(set.union(*before)) == 20
    numbered_part(tmp_path, "AID", "rsicd_vqa.txt", 50)
    assert [images(split) for split in ("train", "val", "test")] == before


def test_rsivqa_can_be_split_by_question_with_a_warning(tmp_path):
    numbered_part(tmp_path, "HRRSD", "opt_val_vqa.txt")
    dataset = open_data(tmp_path, DataSettings(split_by="question"))
    assert [len(dataset.split(name)) for name in dataset.splits] == [48, 6, 6]
    assert set(dataset.split("test").images) & set(dataset.split("train").images)
    assert "also training images" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("line", "problem"), [("1.tif:why?so", "none of their images"), ("1.tif why", "line 1")]
)
def test_a_faulty_rsivqa_folder_is_refused(tmp_path, line, problem):
    rsivqa_part(tmp_path, "Sydney", "sydney_vqa.txt", [line], [])
    with pytest.raises(InputError, match=problem):
        open_data(tmp_path)


VQA = [
    (9000, 9, "Is it red?", "yes/no", ["yes"] * 10),
    (9001, 9, "Is it old?", "yes/no", ["no"] * 8 + ["yes"] * 2),
    (42000, 42, "What time is it?", "number", ["two"] * 2 + ["2"] + ["3"] * 7),
    (42001, 42, "What is it?", "other", ["cat"] * 10),
]


def test_vqa_v2_is_scored_by_answer_type(tmp_path):
    dataset = open_data(write_vqa_v2(tmp_path, "val2014", VQA))
    questions = dataset.split("val")
    assert questions.images[1] == tmp_path / "val2014/COCO_val2014_000000000042.jpg"
    assert questions.image_ids == ["9", "42"]
    scores = dataset.task.score(questions, ["yes", "2"], [0, 0, 1, 1])
    types = np.array(questions.types.tolist())
    by_type = {name: scores[types == name].mean() for name in types}
    assert by_type == pytest.approx({"yes/no": 0.8, "number": 0.9, "other": 0})


def test_vqa_v2_test_sets_give_the_servers_results_file(tmp_path):
    unanswered = [(*row[:4], None) for row in VQA]
    write_vqa_v2(tmp_path, "test2015", unanswered)
    dataset = open_data(write_vqa_v2(tmp_path, "test-dev2015", unanswered[2:]))
    with pytest.raises(InputError, match="not public"):
        dataset.split("test-dev")
    assert dataset.split("test-dev", answered=False).images[0].parent.name == "test2015"
    questions = dataset.split("all", answered=False)
    answers = [f"answer {number}" for number in questions.ids]
    write_predictions(tmp_path / "results.json", dataset, questions, answers, [1] * len(answers))
    results = json.loads((tmp_path / "results.json").read_text())
    expected = [{"question_id": row[0], "answer": f"answer {row[0]}"} for row in VQA]
    assert sorted(results, key=lambda result: result["question_id"]) == expected


@pytest.mark.parametrize("references", [None, ["x"] * 9])
def test_a_vqa_v2_question_without_its_ten_answers_is_refused(tmp_path, references):
    write_vqa_v2(tmp_path, "val2014", [*VQA, (7, 9, "Why?", "other", references)])
    with pytest.raises(InputError, match=r"question 7 has \d answers, not 10"):
        open_data(tmp_path).split("val")


def test_real_rsvqa_has_the_published_answers(real_data):
    lr, hr = open_data(real_data / "rsvqa-lr"), open_data(real_data / "rsvqa-hr")
    val = lr.split("val")
    assert (len(val), len(val.images), len(set(val.groups))) == (10_005, 100, 1)
    assert set(lr.task.answer_vocabulary(val)) == {*BINS, "yes", "no", "rural", "urban"}
    train = hr.split("train")
    areas = train.select(np.array(train.types.tolist()) == "area")
    assert set(hr.task.answer_vocabulary(areas)) == set(BINS)


def test_real_uc_merced_images_match_their_questions_and_do_not_leak(real_data):
    dataset = open_data(real_data / "rsivqa")
    questions = dataset.split("all")
    themes = Counter(
        questions.images[image].stem[:-2] == answer.replace(" ", "")
        for image, answer in zip(questions.image_index, questions.answers.tolist(), strict=True)
        if answer in ("beach", "golf course", "tennis court", "chaparral")
    )
    assert themes[True] > 20 * themes[False]
    train, test = (image_digests(dataset.split(name).images) for name in ("train", "test"))
    assert set(train).isdisjoint(test)


def test_the_real_vqa_v2_sample_is_read(real_data):
    dataset = open_data(real_data / "vqa-v2")
    questions = dataset.split("train")
    assert dataset.task.truth(questions).tolist() == ["net", "pitcher", "orange"]
    assert questions.images[0].is_file()
