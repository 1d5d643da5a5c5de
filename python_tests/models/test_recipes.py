"""JGRCAN's recipes, from image files through the trainer to an answer."""

import pytest

from rsvqa_ext import Trainer, load

SMALL = ["jgrcan", "jgrcan-grid", "jgrcan-region"]


def train(out, recipe, settings, data=None):
    return Trainer(data, out=out, recipe=recipe, settings=settings, device="cpu", quiet=True).fit()


def accuracy(out, recipe, settings):
    return max(epoch.val_accuracy for epoch in train(out, recipe, settings))


@pytest.fixture(scope="module")
def question_only(tmp_path_factory):
    return accuracy(tmp_path_factory.mktemp("run"), "question-only", {"epochs": 3})


@pytest.mark.release
@pytest.mark.parametrize("recipe", SMALL)
def test_a_small_recipe_beats_the_question_alone_on_generated_scenes(
    tmp_path, recipe, question_only
):
    assert accuracy(tmp_path, recipe, {}) >= question_only + 15


@pytest.mark.release
def test_the_loss_falls_at_the_papers_sizes(tmp_path):
    settings = {"scenes": 12, "epochs": 3, "features.regions": "pyramid"}
    first, *_, last = train(tmp_path, "jgrcan-paper", settings)
    assert last.loss < 0.7 * first.loss


@pytest.mark.network
def test_a_photograph_goes_through_detrs_boxes_to_its_answers(tmp_path, real_data):
    """Three questions on one image can only be learnt by heart: this tests the path."""
    pytest.importorskip("transformers")
    settings = {
        "backbone": "resnet18.a1_in1k",
        "features.regions": "detector",
        "features.detector": "facebook/detr-resnet-50",
        "val_split": None,
        "curriculum.enabled": False,
        "epochs": 10,
    }
    train(tmp_path, "jgrcan-region", settings, real_data / "vqa-v2")
    photograph = real_data / "vqa-v2" / "train2014" / "COCO_train2014_000000458752.jpg"
    questions = ["What color is the players shirt?", "What position is this man playing?"]
    answerer = load(tmp_path, quiet=True)
    assert [found.answer for found in answerer.ask(photograph, questions)] == ["orange", "pitcher"]
    assert answerer.see(photograph).features.region_lengths.tolist() == [3]
