import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsvqa_ext.runs import load_recipe
from rsvqa_ext.training.batches import batch_shape, plan_epoch, share_out

images = st.lists(st.integers(0, 12), min_size=1, max_size=200).map(np.array)


@given(images, st.integers(1, 50), st.integers(1, 9))
def test_every_question_is_dealt_once_into_even_batches(image, size, per_image):
    batches = plan_epoch(image, size, per_image, np.random.default_rng(0))
    sizes = [len(batch) for batch in batches]
    assert sorted(np.concatenate(batches)) == list(range(len(image)))
    assert max(sizes) <= min(size, min(sizes) + 1)
    assert (len(batches) - 1) * size < len(image)


@pytest.mark.parametrize(
    ("recipe", "questions", "shape"),
    [
        ("easy2hard", 6402, (280, 20)),
        ("easy2hard", 1400, (70, 5)),
        ("easy2hard", 50, (16, 2)),
        ("easy2hard-paper", 1400, (280, 20)),
    ],
)
def test_a_small_data_set_gets_smaller_batches(recipe, questions, shape):
    assert batch_shape(load_recipe(recipe), questions) == shape


def test_a_batch_holds_a_few_images_and_changes_with_the_seed():
    image = np.tile(np.arange(70), 100)
    first, second = (plan_epoch(image, 280, 20, np.random.default_rng(seed)) for seed in (0, 1))
    assert all(8 <= len(set(image[batch])) <= 14 for batch in first)
    assert set(image[first[0]]) != set(image[second[0]])


@given(images, st.integers(1, 50), st.integers(1, 4), st.integers(1, 4))
def test_processes_share_each_update_in_equally_many_passes(image, size, passes, processes):
    updates = plan_epoch(image, size, 3, np.random.default_rng(0))
    shares = [share_out(updates, passes, rank, processes) for rank in range(processes)]
    for number, update in enumerate(updates):
        parts = [own[number * passes : (number + 1) * passes] for own in shares]
        assert [row for own in parts for share in own for row in share.rows] == list(update)
        for own in parts:
            assert [share.last for share in own] == [False] * (passes - 1) + [True]
            assert {share.total for share in own} == {len(update)}
