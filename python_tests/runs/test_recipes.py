import re
from pathlib import Path

import msgspec
import pytest

from rsvqa_ext.errors import InputError
from rsvqa_ext.runs import Recipe, load_recipe, parse_settings, recipe_names
from rsvqa_ext.runs.loading import flatten
from rsvqa_ext.training.preparing import recipe_for

MANUAL = Path(__file__).parents[2] / "docs" / "recipes.md"
CGA, CST, CURRICULUM = "model.easy2hard.cga", "model.easy2hard.cst", "curriculum.enabled"


def settings_of(recipe):
    return flatten(msgspec.to_builtins(recipe))


@pytest.mark.parametrize(
    ("name", "turned_off"),
    [
        ("baseline", {CGA, CST, CURRICULUM}),
        ("cga", {CST, CURRICULUM}),
        ("cst", {CGA, CURRICULUM}),
        ("mll", {CURRICULUM}),
        ("spcl", {CGA, CST}),
        ("question-only", {CGA, CST, CURRICULUM, "model.easy2hard.image"}),
    ],
)
@pytest.mark.parametrize("data", [None, "a folder"])
def test_an_ablation_differs_from_the_default_in_nothing_else(name, turned_off, data):
    default, ablation = (settings_of(recipe_for(data, n, None)) for n in (None, name))
    assert all(default[key] is True for key in turned_off)
    assert ablation == default | dict.fromkeys(turned_off, False)


@pytest.mark.parametrize(("name", "epochs", "batch"), [("", 300, 280), ("-hr", 70, 70)])
def test_the_papers_recipe_has_the_papers_numbers(name, epochs, batch):
    recipe = load_recipe(f"easy2hard-paper{name}")
    assert (recipe.epochs, recipe.batch_size, recipe.learning_rate) == (epochs, batch, 1e-5)
    assert (recipe.schedule, recipe.ramp, recipe.weight_decay) == ("constant", 0, 0)
    assert (recipe.warmup, recipe.curriculum.threshold, recipe.clip_norm) == (15, 0.6, None)
    model = recipe.model.easy2hard
    assert (model.channels, model.gru, model.fusion, model.hidden) == (256, 2400, 1200, 256)
    assert (recipe.views, recipe.features.grid) == (1, None)
    assert model.mixed_gain == 1
    assert not any([model.counter, model.key_norm, model.visual_norm])


def test_a_file_unsets_with_none_only_what_can_be_unset(tmp_path):
    (file := tmp_path / "mine.toml").write_text('features.grid = "none"\nanswer_bins = "none"')
    assert load_recipe().features.grid is not None
    assert (load_recipe(file).features.grid, load_recipe(file).answer_bins) == (None, "none")


@pytest.mark.parametrize(("epochs", "warmup"), [(1, 1), (39, 1), (40, 2), (300, 15)])
def test_warmup_is_a_twentieth_of_the_epochs(epochs, warmup):
    assert load_recipe(settings={"epochs": epochs}).warmup == warmup


@pytest.mark.parametrize("name", recipe_names())
def test_a_resolved_recipe_is_its_own_source(name):
    assert load_recipe(load_recipe(name)) == load_recipe(name)


def test_settings_go_over_a_file_over_its_base(tmp_path):
    file = tmp_path / "mine.toml"
    text = 'base = "cga"\r\nepochs = 7\r\nseed = 1\r\nbackbone_weights = "w.pth"\r\n'
    file.write_text(text, encoding="utf-8-sig")
    recipe = load_recipe(file, {"seed": 2, "model": {"easy2hard": {"crops": 4}}})
    assert (recipe.epochs, recipe.seed, recipe.model.easy2hard.crops) == (7, 2, 4)
    assert not recipe.model.easy2hard.cst
    assert recipe.backbone_weights == str(tmp_path / "w.pth")


def test_generated_scenes_need_no_download_unless_the_user_names_one(tmp_path):
    assert recipe_for(None, None, None).backbone == "tiny"
    assert recipe_for(None, "easy2hard-paper", None).backbone == "tiny"
    (tmp_path / "mine.toml").write_text('backbone = "resnet18"')
    assert recipe_for(None, tmp_path / "mine.toml", None).backbone == "resnet18"


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("learning_rate=3e-4", 3e-4),
        (" epochs = 5", 5),
        ("curriculum.enabled=false", False),
        ("curriculum.enabled=False", False),
        ("train_splits=train,val", ("train", "val")),
        ("train_splits=train", ("train",)),
        ('train_splits=["train", "val"]', ("train", "val")),
        ("val_split=none", None),
        ("answer_bins=none", "none"),
        ("bands=4,3,2", (4, 3, 2)),
        ("bands=2", (2,)),
        ("range=-0.5, 1e3", (-0.5, 1000)),
        ("features.size=native", "native"),
        ("features.size=128", 128),
        ("backbone=resnet18.a1_in1k", "resnet18.a1_in1k"),
        ('backbone="resnet18.a1_in1k"', "resnet18.a1_in1k"),
        ('schedule="constant"', "constant"),
    ],
)
def test_settings_as_people_type_them(assignment, value):
    recipe = load_recipe(settings=parse_settings([assignment]))
    assert settings_of(recipe)[assignment.partition("=")[0].strip()] == value


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "no setting 'epoch'; the nearest is 'epochs'"),
        ("lr=0.1", "the nearest is 'learning_rate'"),
        ("cga=false", "the nearest is 'model.easy2hard.cga'"),
        ("curriculum=false", "the nearest is 'curriculum.enabled'"),
        ("epochs", "write KEY=VALUE"),
        ("epochs=0", "epochs = 0"),
        ("epochs=many", "epochs = 'many'"),
        ("learning_rate=nan", "learning_rate = nan"),
        ("schedule=linear", "choose one of constant, cosine"),
        ("bands=1,2", "give three"),
        ("range=5,1", "the lower first"),
        ("train_splits=train,train", "names a split twice"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        load_recipe(settings=parse_settings([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nwidht = 3", "mine.toml: there is no setting 'model.widht'"),
        ("epochs: 3", "mine.toml: not a TOML file"),
        ('base = "mine.toml"', "its own base"),
        ('base = "easy"', "neither a file nor one of: baseline"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.toml")


def test_the_manuals_file_is_the_papers_baseline(tmp_path):
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    (tmp_path / "mine.toml").write_text(example)
    changes = {CGA: False, CST: False, CURRICULUM: False, "epochs": 150}
    assert load_recipe(tmp_path / "mine.toml") == load_recipe("easy2hard-paper", changes)


def test_the_manual_lists_every_recipe_and_setting():
    page = MANUAL.read_text("utf-8")
    keys = {key for key in settings_of(Recipe()) if not key.startswith(("model.", "features."))}
    assert keys | set(recipe_names()) <= set(re.findall(r"`([\w.-]+)`", page))


@pytest.mark.parametrize(
    ("assignment", "example"), [("bands=B04,B03,B02", "4,3,2"), ("range=0-3000", "1000,4000")]
)
def test_bands_or_a_range_in_another_notation_get_an_example(assignment, example):
    with pytest.raises(InputError, match=f"such as {example}"):
        load_recipe(settings=parse_settings([assignment]))
