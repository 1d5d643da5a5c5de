"""The runs of a comparison. What would make it unfair or stop it is refused before any trains."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rsvqa_ext.data import Dataset, DataSettings, Questions, image_digests, open_data
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.answerer import Location
from rsvqa_ext.inference.splits import HELD_OUT, split_or_fold
from rsvqa_ext.runs import Recipe, Run, load_recipe, parse_settings
from rsvqa_ext.runs.loading import settings_in_force
from rsvqa_ext.training.preparing import Material, questions_digest, recipe_for
from rsvqa_ext.training.transfer import inherited_images

Recipes = Sequence[str | Path] | Mapping[str, str | Path | Recipe]

_BEFORE_SETTING = re.compile(r":(?=[\w.]+=)")


@dataclass(frozen=True)
class Trial:
    """One run, and where its scores go."""

    name: str  # of the recipe
    repeat: int  # counts the seeds from 0
    recipe: Recipe
    run: Run
    scores: Path


@dataclass(frozen=True)
class Plan:
    trials: list[Trial]  # seed by seed, and fold by fold
    dataset: Dataset
    split: str
    parts: list[Questions]  # what is scored: the split, or each fold
    notes: list[str]  # why the scores may mislead


def named_recipes(
    data: Location | None, recipes: Recipes, settings: Mapping[str, Any]
) -> dict[str, Recipe]:
    """Each of `recipes` is a name or a file, and then any settings of its own as `:KEY=VALUE`."""
    if isinstance(recipes, str | Path) or not recipes:
        raise InputError("give a list of recipes, such as ['baseline', 'easy2hard']")
    given = recipes.items() if isinstance(recipes, Mapping) else ((None, one) for one in recipes)
    named: dict[str, Recipe] = {}
    for name, source in given:
        own: list[str] = []
        if not isinstance(source, Recipe):
            source, *own = _BEFORE_SETTING.split(str(source))
            name = name or ":".join([Path(source).name.removesuffix(".toml"), *own])
        name = str(name)
        if file_name(name) in map(file_name, named):
            raise InputError(f"two recipes have the name {name!r}; leave one out, or rename it")
        named[name] = recipe_for(data, source, {**settings, **parse_settings(own)})
    return named


def file_name(name: str) -> str:
    return re.sub(r"[^\w.=,+-]|^\.", "_", name).lower()


def plan(
    data: Location | None, recipes: Mapping[str, Recipe], seeds: int, split: str | None, out: Path
) -> Plan:
    """Every recipe is scored on what the first one is."""
    if seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}")
    first = next(iter(recipes.values()))
    if first.folds and split is not None:
        raise InputError("cross-validation scores its folds; leave out either split or folds")
    split = HELD_OUT if first.folds else split or first.val_split or "val"
    folds = range(1, (first.folds or 1) + 1)
    dataset = open_data(data, first)
    parts = [split_or_fold(dataset, replace(first, fold=fold), split) for fold in folds]
    images = [image_digests(part.images) for part in parts]
    digests = [questions_digest([part], own) for part, own in zip(parts, images, strict=True)]
    trials, notes = [], []
    for name, recipe in recipes.items():
        _check_comparable(name, recipe, first, split)
        if recipe.validates and recipe.val_split == split:
            notes.append(f"The {split} split also chose each run's epoch, which flatters it.")
        for repeat in range(seeds):
            for fold, digest, scored in zip(folds, digests, images, strict=True):
                own = load_recipe(recipe, {"seed": recipe.seed + repeat, "fold": fold})
                folder = f"seed-{own.seed}" + (f"-fold-{fold}-of-{own.folds}" if own.folds else "")
                run, material = Run(out / file_name(name) / folder), Material.read(dataset, own)
                _check_stored(run, own, material)
                if not _trained_on(material, own).isdisjoint(scored):
                    notes.append(f"Some scored images were trained on by {name}.")
                trials.append(
                    Trial(name, repeat, own, run, run.path / f"scores-{digest[:16]}.json")
                )
    trials.sort(key=lambda trial: (trial.repeat, trial.recipe.fold))
    return Plan(trials, dataset, split, parts, list(dict.fromkeys(notes)))


def _check_comparable(name: str, recipe: Recipe, first: Recipe, split: str) -> None:
    for key in (*DataSettings.__struct_fields__, "folds"):
        if getattr(recipe, key) != getattr(first, key):
            raise InputError(
                f"{name} has another {key} than the first recipe, so the two would be scored on "
                "different questions or answers; give every recipe the same"
            )
    if recipe.folds and recipe.folded_splits != first.folded_splits:
        raise InputError(f"{name} would fold other splits than the first recipe; give it the same")
    if not recipe.folds and (split == "all" or {split, "all"} & {*recipe.train_splits}):
        raise InputError(
            f"{name} trains on the questions that it would be scored on ({split}); "
            "cross-validate with --folds, or name another --split"
        )


def _check_stored(run: Run, recipe: Recipe, material: Material) -> None:
    """Stricter than `--resume`, under which a run may change its length or its rate."""
    if not run.exists():
        run.check_vacant()
        return
    stored, advice = run.manifest(), "choose another --out, or delete that run"
    old, new = (settings_in_force(one) for one in (stored.recipe, recipe))
    for key, value in new.items():
        if value != old.get(key, value):
            raise InputError(f"{run.path} has {key} = {old[key]!r}, not {value!r}; {advice}")
    if stored.data.digest != material.digest:
        raise InputError(f"{run.path} was trained on other questions, answers or images; {advice}")


def _trained_on(material: Material, recipe: Recipe) -> set[str]:
    return inherited_images(recipe) | set(material.images[: len(material.train.images)])
