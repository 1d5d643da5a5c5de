import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsvqa_ext.data import Column
from rsvqa_ext.inference import scores


def test_accuracy_overall_by_type_and_on_average():
    result = scores.accuracy(np.array([1, 1, 0, 1, 0.3]), Column.of(["b", "b", "b", "b", ""]))
    assert result.overall_accuracy == pytest.approx(66)
    assert result.by_type == pytest.approx({"b": 75, "untyped": 30})
    assert result.average_accuracy == pytest.approx(52.5)


@pytest.mark.parametrize("questions_each", [1, 50])
def test_the_interval_is_that_of_the_images_however_many_questions_each_has(questions_each):
    image = np.repeat(np.arange(400), questions_each)
    # Half of 400 images are right: a standard error of 2.5 points.
    assert scores.interval((image % 2).astype(float), image) == pytest.approx((45.1, 54.9), abs=0.4)


@given(st.lists(st.integers(0, 30), min_size=2).filter(lambda images: len(set(images)) > 1))
def test_shuffling_shows_every_question_another_image(images):
    image = np.array(images)
    other = scores.other_images(image)
    assert (other != image).all()
    assert set(other) == set(image)
    assert len(set(zip(image, other, strict=True))) == len(set(images))
