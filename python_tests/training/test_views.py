"""Training on flipped and turned pictures, except where that could change the answer."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from python_tests.training import cases
from rsvqa_ext.data import Column, Picture, Pixels, Questions, read_picture
from rsvqa_ext.data.views import automatic_views, names_direction, view_of
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache
from rsvqa_ext.runs import load_recipe
from rsvqa_ext.training.batches import draw_views, plan_epoch
from rsvqa_ext.training.preparing import Material

FILES = {"features.regions": "files", "features.region_files": "boxes.tsv"}


def questions(*pairs, images=1):
    texts, answers = zip(*pairs, strict=True)
    rows = np.arange(len(texts))
    return Questions(
        images=[f"{n}.png" for n in range(images)],
        groups=[""] * images,
        image_index=rows % images,
        text=Column.of(texts),
        types=Column.of([""] * len(texts)),
        answers=Column.of(answers).as_references(),
        ids=rows,
    )


def noise(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


@given(st.integers(2, 6), st.integers(2, 6))
def test_the_views_are_the_picture_and_pillows_seven_transpositions(height, width):
    image = Image.fromarray(noise(height, width))
    views = [view_of(Picture(np.asarray(image), None, 0, 0, ""), n).rgb for n in range(8)]
    assert views[0].tobytes() == image.tobytes()
    assert {v.tobytes() for v in views[1:]} == {
        image.transpose(t).tobytes() for t in Image.Transpose
    }
    assert [view.shape[:2] for view in views] == [(height, width)] * 4 + [(width, height)] * 4


@pytest.mark.parametrize(
    ("question", "answer", "named"),
    [
        ("Is there a road on the LEFT of a pond?", "yes", True),
        ("What lies in the north-eastern part?", "forest", True),
        ("Is the topmost field green?", "no", True),
        ("Does the road run diagonally?", "no", True),
        ("What is at 3 o'clock?", "a pond", True),
        ("How does the runway lie?", "Horizontal", True),
        ("Which way does the ship point?", "NNE", True),
        ("How does the ship lie?", "W", True),
        ("How does the ship lie?", "S", True),
        ("What's in the image?", "a pond", False),
        ("In which corner is the pond?", "NW", True),
        ("Is there a road next to a building?", "yes", False),
        ("How many desktops and uplands are there?", "?", False),
    ],
)
def test_a_direction_is_found_in_the_question_or_the_answer(question, answer, named):
    assert names_direction(questions((question, answer))).tolist() == [named]


@pytest.mark.parametrize(
    ("question", "images", "views"),
    [
        ("Is there a pond?", 64, 8),
        ("Is there a pond?", 572, 3),
        ("Is there a pond?", 6251, 1),
        ("Is there a pond on the left?", 64, 1),
        ("Y a-t-il un étang à gauche de l'image ?", 64, 1),
        ("Is er links een vijver?", 64, 1),
    ],
)
def test_auto_is_for_small_english_data_sets(question, images, views):
    assert automatic_views(questions((question, "1"), images=images)) == views


@pytest.mark.parametrize(
    ("data", "recipe", "settings", "views"),
    [
        ("table", "jgrcan", {}, 8),
        ("table", "jgrcan", FILES, 1),
        ("table", "question-only", {}, 1),
        ("table", "easy2hard", {"features.size": "native"}, 4),
        ("vqa-v2", "easy2hard", {}, 1),
        ("vqa-v2", "easy2hard", {"views": 2}, 2),
    ],
)
def test_auto_takes_no_view_that_would_mislead_or_go_unseen(data, recipe, settings, views):
    material = Material(SimpleNamespace(name=data), questions(("Is there a pond?", "no")), None)
    assert material.views(load_recipe(recipe, settings)) == views


def test_regions_from_files_cannot_be_turned():
    with pytest.raises(InputError, match="set views to 1"):
        load_recipe("jgrcan", FILES | {"views": 2})


def test_a_cached_view_is_the_features_of_the_turned_file(tmp_path):
    Image.fromarray(noise(64, 64)).save(plain := tmp_path / "plain.png")
    Image.fromarray(noise(64, 64)[::-1]).save(flipped := tmp_path / "flipped.png")
    extractor = Extractor.create("tiny")
    assert FeatureCache(extractor, [plain]).extracted == 1
    cache = FeatureCache(extractor, [plain], views=3)
    assert cache.extracted == 2
    expected = extractor.extract([read_picture(path, Pixels()) for path in (plain, flipped)])
    torch.testing.assert_close(cache.read([0, 2]).maps, expected.maps)


@given(st.integers(0, 1000))
def test_an_update_shows_each_image_in_one_view(seed):
    random = np.random.default_rng(seed)
    image = random.integers(20, size=900)
    updates = plan_epoch(image, 40, 5, random)
    views = draw_views(image, updates, 3, random)
    assert set(views) == {0, 1, 2}
    for rows in updates:
        assert len(set(zip(image[rows], views[rows], strict=True))) == len(set(image[rows]))


def test_only_training_questions_without_a_direction_see_turned_pictures(tmp_path):
    Image.fromarray(noise(64, 64)).save(tmp_path / "a.png")
    asked = ["Is there water?", "Is there water at the top?"]
    rows = [
        {"image": "a.png", "question": question, "answer": answer, "split": split}
        for split in ("train", "val")
        for question, answer in zip(asked, ("yes", "no"), strict=True)
    ]
    seen = {}

    class Watched(cases.Table):
        def forward(self, batch):
            for length, maps in zip(batch.lengths.tolist(), batch.maps[batch.index], strict=True):
                seen.setdefault((self.training, length), set()).add(maps.numpy().tobytes())
            return super().forward(batch)

    table = cases.write_rows(tmp_path / "questions.csv", rows)
    cases.train(tmp_path / "run", {"epochs": 40}, table, model=Watched)
    assert len(seen[True, 3]) == 8
    assert len(seen[True, 6]) == 1
    assert seen[True, 6] == seen[False, 3] == seen[False, 6]
