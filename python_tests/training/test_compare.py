"""`rsvqa compare`, and the folds and fractions that it trains on."""

import re
import shlex
import shutil
import statistics
from pathlib import Path

import pytest

from python_tests.data import commands
from python_tests.training import cases
from python_tests.training.test_resume import Killed, before_epoch
from rsvqa_ext import InputError, compare, load
from rsvqa_ext.data import open_data
from rsvqa_ext.inference import Answerer
from rsvqa_ext.inference.splits import cut_fold
from rsvqa_ext.runs import Run, load_recipe
from rsvqa_ext.training.comparing import planning
from rsvqa_ext.training.learner import Learner
from rsvqa_ext.training.preparing import Material

RECIPES = ["baseline", "easy2hard"]
SETTINGS = cases.TINY | {"epochs": 2, "batch_size": 100}
PAGE = Path(__file__).parents[2] / "docs" / "compare.md"


def run(out, recipes=RECIPES, data=None, settings=None, **options):
    options = {"seeds": 2, "device": "cpu", "quiet": True, **options}
    return compare(data, recipes, out=out, settings=SETTINGS | (settings or {}), **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("comparison")
    return out, run(out)


@pytest.fixture
def table(tmp_path):
    """Ten training and validation images in four scenes, of which one spans both splits."""
    table = cases.copy_scenes(tmp_path / "data")
    groups = dict(enumerate("aaaabbccdcee"))
    rows = [row | {"group": groups[int(row["image"][:4])]} for row in cases.read_rows(table)]
    return cases.write_rows(table, rows)


def test_the_tables_hold_what_evaluate_gives_on_validation_data(finished):
    out, comparison = finished
    page, sheet = comparison.files
    rows = {(r["recipe"], r["type"] or r["measure"]): r for r in cases.read_rows(sheet)}
    assert page.read_text("utf-8") == str(comparison)
    means = {}
    for name in RECIPES:
        runs = [load(out / name / f"seed-{seed}", quiet=True) for seed in (0, 1)]
        assert [answerer.manifest.recipe.seed for answerer in runs] == [0, 1]
        results = [answerer.evaluate(split="val") for answerer in runs]
        for measure, values in {
            "overall": [result.overall_accuracy for result in results],
            "average": [result.average_accuracy for result in results],
            "shuffled": [result.shuffled_image_accuracy for result in results],
            "count": [result.by_type["count"] for result in results],
        }.items():
            means[name, measure] = mean = statistics.mean(values)
            row, deviation = rows[name, measure], statistics.stdev(values)
            assert float(row["mean"]) == pytest.approx(mean, abs=1e-4)
            assert float(row["deviation"]) == pytest.approx(deviation, abs=1e-4)
            assert f"{mean:.2f} ± {deviation:.2f}" in str(comparison)
    gain = means["easy2hard", "overall"] - means["baseline", "overall"]
    assert float(rows["easy2hard", "overall"]["difference"]) == pytest.approx(gain, abs=1e-4)
    assert "also chose each run's epoch" in str(comparison)


def test_a_stopped_comparison_goes_on_to_the_same_tables(finished, tmp_path, monkeypatch):
    run(tmp_path, RECIPES[:1], seeds=1)
    first = cases.contents(tmp_path / "baseline" / "seed-0")

    def kill(learner):
        raise Killed

    before_epoch(monkeypatch, 1, kill)
    with pytest.raises(Killed):
        run(tmp_path)
    assert len(Run(tmp_path / "easy2hard" / "seed-0").epochs()) == 1
    assert run(tmp_path).figures == finished[1].figures
    assert cases.contents(tmp_path / "baseline" / "seed-0") == first


def test_finished_runs_are_not_trained_or_scored_again(finished, tmp_path, monkeypatch):
    out = shutil.copytree(finished[0], tmp_path / "moved")
    for state in out.rglob("state.safetensors"):
        state.unlink()
    monkeypatch.delattr(Learner, "train_epoch")
    assert "test: " in str(run(out, split="test"))
    monkeypatch.delattr(Answerer, "examine")
    assert run(out).figures == finished[1].figures
    assert len(list(out.glob("comparison-*"))) == 4


def test_stored_runs_of_other_settings_or_data_are_refused(finished, table):
    out, before = finished[0], cases.contents(finished[0])
    with pytest.raises(InputError, match="seed-0 has epochs = 2, not 3"):
        run(out, settings={"epochs": 3})
    with pytest.raises(InputError, match="seed-0 was trained on other questions"):
        run(out, data=cases.write_rows(table, cases.read_rows(table)[1:]))
    assert cases.contents(out) == before


@pytest.mark.parametrize(
    ("recipes", "options", "message"),
    [
        (["cga", "cga"], {}, "two recipes have the name 'cga'"),
        ("cga", {}, "a list of recipes"),
        (["cga", "cgaa"], {}, "neither a file nor"),
        (["cga", "cga:epoch=1"], {}, "nearest is 'epochs'"),
        (["cga", "cst:answer_bins=counts"], {}, "another answer_bins"),
        (["cga", "cst:train_splits=train,val"], {}, "trains on the questions"),
        (["cga", "cst:val_split=none"], {"folds": 2}, "other splits"),
        (["cga:train_fraction=0"], {}, "train_fraction"),
        (["cga:fold=2"], {}, "no fold 2"),
        (["cga"], {"split": "all"}, "trains on the questions"),
        (["cga"], {"split": "tset"}, "no split 'tset'"),
        (["cga"], {"split": "test", "folds": 2}, "either split or folds"),
        (["cga"], {"folds": 11}, "10 different scenes"),
        (["cga"], {"seeds": 0}, "at least 1"),
    ],
)
def test_a_faulty_comparison_is_refused_before_training(tmp_path, recipes, options, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, recipes, **options)
    assert not any(tmp_path.iterdir())


def test_cross_validation_scores_each_scene_once_with_weights_that_never_saw_it(tmp_path, table):
    comparison = run(tmp_path / "out", ["cga"], table, seeds=1, folds=3)
    right, scenes = [], []
    for folder in sorted((tmp_path / "out" / "cga").iterdir()):
        answerer = load(folder, quiet=True)
        examined = answerer.examine(split="held-out")
        right += examined.scores.tolist()
        scenes += set(examined.questions.groups)
        assert answerer.manifest.data.images + len(examined.questions.images) == 10
        assert not examined.notes
        last = answerer.run.state().parts["model"]
        assert all(weight.equal(last[key]) for key, weight in answerer.run.weights().items())
    assert sorted(scenes) == list("abcd")
    overall = next(figure for figure in comparison.figures if figure.measure == "overall")
    assert overall.mean == pytest.approx(100 * statistics.mean(right))
    assert "3 folds of train + val" in str(comparison)
    assert "10 images in 4 scenes" in str(comparison)


def test_eight_folds_of_rsvqa_lr_are_its_scenes(real_data):
    dataset = open_data(real_data / "rsvqa-lr")
    for fold in range(1, 9):
        rest, held_out = cut_fold(dataset, load_recipe(settings={"folds": 8, "fold": fold}), 8)
        assert (len(set(held_out.groups)), len(set(rest.groups))) == (1, 7)


def test_a_fraction_is_of_whole_images_nested_and_drawn_by_the_seed(table):
    dataset = open_data(table)

    def images(fraction, seed=0):
        recipe = load_recipe(settings={"train_fraction": fraction, "seed": seed})
        material, whole = Material.read(dataset, recipe), dataset.split("train")
        kept = set(material.train.images)
        assert len(material.train) == sum(whole.images[i] in kept for i in whole.image_index)
        assert len(material.val) == len(dataset.split("val"))
        return kept

    assert [len(images(fraction)) for fraction in (0.01, 0.25, 0.5, 1)] == [1, 2, 4, 8]
    assert images(0.25) < images(0.5) != images(0.5, seed=1)


def test_names_stay_text_and_leaks_are_noted(tmp_path, table):
    rows = [row | {"type": "=a|<b>"} for row in cases.read_rows(table)]
    cases.write_rows(table, [*rows, rows[0] | {"split": "val"}])
    comparison = run(tmp_path / "out", {"../*x*": "cga"}, table, seeds=1)
    assert re.search(r"\| +=a\\\|\\<b\\> \|", str(comparison))
    assert r"Some scored images were trained on by ../\*x\*." in str(comparison)
    assert cases.read_rows(comparison.files[1])[0]["type"] == "'=a|<b>"
    assert {path.name for path in tmp_path.iterdir()} == {"data", "out"}


def test_the_manuals_examples_run(table, monkeypatch, capsys):
    monkeypatch.chdir(table.parent)
    recipe_for, small = planning.recipe_for, SETTINGS | {"epochs": 1}
    monkeypatch.setattr(planning, "recipe_for", lambda *a: recipe_for(*a[:2], small | a[2]))
    text = PAGE.read_text("utf-8").replace("\\\n", "")
    printed = [commands.run(*shlex.split(c)).out for c in re.findall(r"^rsvqa (.*)", text, re.M)]
    written = ["ablation/comparison-" + end for end in ("val", "test", "3-fold")]
    for name, output in zip([*written, "shares/comparison-val"], printed, strict=True):
        assert Path(f"{name}.md").read_text("utf-8") == output
    shares = [Run(path).manifest().data.images for path in Path("shares").glob("*/seed-0")]
    assert sorted(shares) == [1, 3, 6, 8]
    exec(*re.findall(r"```python\n(.*?)```", text, re.DOTALL), {})
    assert capsys.readouterr().out.startswith(printed[0])
