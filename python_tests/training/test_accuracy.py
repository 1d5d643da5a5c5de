"""The default recipe learns from the picture. Only validation splits are scored."""

import pytest

from rsvqa_ext import Trainer, load


def validate(out, data=None, **options):
    Trainer(data, out=out, quiet=True, **options).fit()
    return load(out, quiet=True).evaluate(split="val")


@pytest.mark.parametrize(
    "settings",
    [{"scenes": 300, "epochs": 12}, pytest.param({}, marks=pytest.mark.release)],
    ids=["shortened", "default"],
)
def test_on_generated_scenes_it_beats_the_question_alone_by_15_points(tmp_path, settings):
    seeing = validate(tmp_path / "seeing", settings=settings)
    blind = validate(tmp_path / "blind", settings=settings, recipe="question-only")
    assert blind.shuffled_image_accuracy == pytest.approx(blind.overall_accuracy, abs=0.2)
    assert seeing.overall_accuracy >= blind.overall_accuracy + 15
    assert seeing.overall_accuracy >= seeing.shuffled_image_accuracy + 15


@pytest.mark.network
@pytest.mark.release
def test_on_rsvqa_lr_it_reaches_86_and_needs_the_right_image(tmp_path, real_data):
    result = validate(tmp_path, real_data / "rsvqa-lr")
    assert result.questions == 10_005
    assert result.overall_accuracy >= 86
    assert result.overall_accuracy >= result.shuffled_image_accuracy + 2
