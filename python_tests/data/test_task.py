from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsvqa_ext.data import UNSEEN, Column, Questions, Task
from rsvqa_ext.errors import InputError


def answered(*answers, types=None):
    """One question for each answer, or for each list of references."""
    references = np.array(answers, object).reshape(len(answers), -1)
    count = len(answers)
    return Questions(
        images=[Path("a.png")],
        groups=[""],
        image_index=np.zeros(count, np.int64),
        text=Column.of(["q"] * count),
        types=Column.of(types or [""] * count),
        answers=Column.of(references.ravel()).as_references(references.shape[1]),
        ids=np.arange(count),
    )


@given(st.integers(0, 20) | st.sampled_from([99, 100, 101, 999, 1000, 1001]) | st.integers(0))
def test_counts_and_areas_fall_in_the_standard_bins(amount):
    expected = (
        "0" if amount == 0
        else "between 0 and 10" if amount <= 10
        else "between 10 and 100" if amount <= 100
        else "between 100 and 1000" if amount <= 1000
        else "more than 1000"
    )  # fmt: skip
    counts = answered(str(amount), f"{amount}.0", f"{amount:,}", expected, expected.upper())
    areas = answered(f"{amount}m2", f"{amount:,} m²", expected)
    assert set(Task("counts").truth(counts).tolist()) == {expected}
    assert set(Task("areas").truth(areas).tolist()) == {expected}


def test_area_bins_leave_counts_alone():
    truth = Task("areas").truth(answered("17", "between 10m2 and 100m2"))
    assert truth.tolist() == ["17", "between 10 and 100"]


def test_a_count_that_could_be_thousands_or_decimals_is_refused():
    with pytest.raises(InputError, match=r"'1\.234' could be thousands or decimals"):
        Task("counts").truth(answered("1.234"))


def test_answers_are_text_compared_without_case_and_spaces():
    questions = answered("Yes ", "yes", "yes", "3.0", "3,00", "3", "007", "7", "NA", "3.000", "3.5")
    answers = Task().answer_vocabulary(questions)
    assert sorted(answers) == ["007", "3", "3.000", "3.5", "7", "NA", "yes"]
    classes = Task().targets(questions, answers)
    assert [answers[c] for c in classes[:7]] == ["yes", "yes", "yes", "3", "3", "3", "007"]


def test_a_decimal_comma_equals_a_point_and_keeps_its_spelling():
    assert Task().answer_vocabulary(answered("2,5", "2,5", "2.5", "2,500")) == ["2,5", "2,500"]
    assert Task().score(answered("2,5", "25"), ["2.5"], [0, 0]).tolist() == [1, 0]
    assert Task("areas").truth(answered("10,5 m²")).tolist() == ["between 10 and 100"]


def test_an_unseen_answer_counts_as_wrong():
    questions = answered("YES", "maybe", "no")
    assert Task().targets(questions, ["no", "yes"]).tolist() == [1, UNSEEN, 0]
    assert Task().score(questions, ["no", "yes"], [1, 1, 1]).tolist() == [1, 0, 0]


def test_known_answers_keep_their_classes():
    assert Task().answer_vocabulary(answered("b", "c", "c", "A"), ["z", "a"]) == list("zacb")


def test_too_many_answers_are_refused():
    with pytest.raises(InputError, match="20,001 different answers, and the limit is 20,000"):
        Task().answer_vocabulary(answered(*map(str, range(20_001))))


def test_types_without_a_weight_weigh_one():
    questions = answered("a", "b", "c", types=["count", "", "new"])
    assert Task(type_weights={"count": 4}).weights(questions).tolist() == [4, 1, 1]


def official(prediction, references):
    return Task(soft=True).score(answered(references), [prediction], [0])[0]


@pytest.mark.parametrize(("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1)])
def test_the_official_score_by_number_of_matches(matches, score):
    assert official("red", ["red"] * matches + ["blue"] * (10 - matches)) == pytest.approx(score)


@pytest.mark.parametrize(
    ("prediction", "reference"),
    [
        ("Yes", "yes"),
        ("two", "2"),
        ("none", "0"),
        ("the dog", "a dog"),
        ("dog.", "dog"),
        ("t-shirt", "t shirt"),
        ("1,000", "1000"),
        ("red, white", "red white"),
        ("dont know", "don't know"),
    ],
)
def test_text_is_normalised_only_where_the_references_disagree(prediction, reference):
    assert official(prediction, [reference] * 9 + ["other"]) == 1
    assert official(prediction, [reference] * 10) == 0
    assert official(f" {reference}\n", [reference] * 9 + [f"\t{reference}"]) == 1


@pytest.mark.parametrize(("prediction", "reference"), [("25", "2.5"), ("eleven", "11")])
def test_normalising_keeps_different_answers_apart(prediction, reference):
    assert official(prediction, [reference] * 9 + ["other"]) == 0


@given(st.lists(st.lists(st.sampled_from("vwxyz"), min_size=10, max_size=10), min_size=1))
def test_scores_and_soft_targets_are_the_mean_over_leaving_one_out(references):
    task, questions, answers = Task(soft=True), answered(*references), list("xyzw")
    expected = [
        [np.mean([min(1, nine.count(a) / 3) for nine in combinations(ten, 9)]) for a in answers]
        for ten in references
    ]
    scores = [task.score(questions, answers, [c] * len(references)) for c in range(4)]
    np.testing.assert_allclose(np.transpose(scores), expected)
    targets, dense = task.targets(questions, answers), np.zeros((len(references), 4))
    np.add.at(dense, (np.arange(len(references))[:, None], targets.classes), targets.scores)
    np.testing.assert_allclose(dense, expected, rtol=1e-6)


def test_soft_targets_cover_the_most_frequent_answers():
    references = [["Two"] * 4 + ["2"] * 3 + ["x"] * 3] * 3 + [["cat"] * 10] * 2 + [["dog"] * 10]
    assert Task(soft=True, soft_answers=2).answer_vocabulary(answered(*references)) == ["2", "cat"]
