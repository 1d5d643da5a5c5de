"""Training and scoring what a comparison still lacks, and writing its tables."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from rsvqa_ext.data import Questions
from rsvqa_ext.data.outputs import check_output, replacing
from rsvqa_ext.data.predictions import write_delimited
from rsvqa_ext.data.splitting import rank_scenes
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference import Answerer, Evaluation
from rsvqa_ext.inference.answerer import Location
from rsvqa_ext.inference.progress import Reporter
from rsvqa_ext.runs.loading import flatten
from rsvqa_ext.training.comparing import tables
from rsvqa_ext.training.comparing.figures import Array, Figure, figures, summarise
from rsvqa_ext.training.comparing.planning import (
    Plan,
    Recipes,
    Trial,
    file_name,
    named_recipes,
    plan,
)
from rsvqa_ext.training.trainer import Trainer


@dataclass(frozen=True)
class Comparison:
    """Prints as its Markdown."""

    figures: list[Figure]
    markdown: str
    files: tuple[Path, Path]  # Markdown and CSV

    def __str__(self) -> str:
        return self.markdown


class _Scored(msgspec.Struct):
    """What a run's folder keeps, so that no run is scored twice on the same questions."""

    evaluation: Evaluation
    scores: list[float]


def compare(
    data: Location | None,
    recipes: Recipes,
    *,
    out: Location,
    seeds: int = 3,
    folds: int | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
    quiet: bool = False,
) -> Comparison:
    """Train each recipe with each seed in `out`, and score it against the first recipe.

    It scores the validation split, or `split`, or with `folds` cross-validates by scene. Whatever
    `out` already holds is not done again. `settings` go on top of every recipe.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("compare works in one process; start it without torchrun")
    out, reporter = Path(out).expanduser(), Reporter(quiet)
    shared = flatten(settings or {}) | ({} if folds is None else {"folds": folds})
    planned = plan(data, named_recipes(data, recipes, shared), seeds, split, out)
    trials, folds = planned.trials, planned.trials[0].recipe.folds
    stem = "comparison-" + (f"{folds}-fold" if folds else file_name(planned.split))
    page, sheet = (check_output(out / (stem + end), [end], data) for end in (".md", ".csv"))
    results: dict[str, list[list[_Scored]]] = {}  # by recipe, seed and fold
    for number, trial in enumerate(trials, 1):
        scored = _stored(trial)
        reporter.say(f"Run {number} of {len(trials)}: {trial.run.path}{' is done' * bool(scored)}")
        by_seed = results.setdefault(trial.name, [[] for _ in range(seeds)])
        by_seed[trial.repeat].append(scored or _finish(trial, data, planned.split, device, quiet))
    rows, markdown = _tabulate(planned, results, seeds)
    with replacing(page) as partial:
        partial.write_text(markdown, encoding="utf-8")
    with replacing(sheet) as partial:
        write_delimited(partial, tables.csv_rows(rows), ",")
    reporter.say(f"Wrote {page} and {sheet}")
    return Comparison(rows, markdown, (page, sheet))


def _stored(trial: Trial) -> _Scored | None:
    if trial.run.exists():
        with suppress(FileNotFoundError, msgspec.DecodeError):  # It can be made again.
            return msgspec.json.decode(trial.scores.read_bytes(), type=_Scored)
    return None


def _finish(
    trial: Trial, data: Location | None, split: str, device: str | torch.device | None, quiet: bool
) -> _Scored:
    run, recipe = trial.run, trial.recipe
    if not _trained(trial):
        resume = run.exists()
        Trainer(data, out=run.path, recipe=recipe, device=device, resume=resume, quiet=quiet).fit()
    examined = Answerer(run.path, device=device, quiet=quiet).examine(data, split)
    scored = _Scored(examined.evaluation, examined.scores.tolist())
    with replacing(trial.scores) as partial:
        partial.write_bytes(msgspec.json.encode(scored))
    return scored


def _trained(trial: Trial) -> bool:
    """A run that has been scored on anything has ended, and may have lost its state since."""
    return trial.run.exists() and any(trial.run.path.glob("scores-*.json"))


def _tabulate(
    planned: Plan, results: Mapping[str, list[list[_Scored]]], seeds: int
) -> tuple[list[Figure], str]:
    questions = Questions.concatenate(planned.parts)
    scene, unit = rank_scenes(questions, 0), "scenes"
    if not scene.any() or not any(questions.groups):
        scene, unit = rank_scenes(questions, 0, grouped=False), "images"
    scores = {
        name: np.array([np.concatenate([fold.scores for fold in seed]) for seed in by_seed])
        for name, by_seed in results.items()
    }
    rows = figures(scores, questions.types, scene[questions.image_index])
    if all(len(part.images) > 1 for part in planned.parts):
        rows += [summarise(name, "shuffled", _shuffled(runs)) for name, runs in results.items()]
        rows.sort(key=lambda figure: list(results).index(figure.recipe))
    recipe = planned.trials[0].recipe
    what = f"{recipe.folds} folds of {' + '.join(recipe.folded_splits)}" if recipe.folds else None
    scored = (
        f"{planned.dataset.path.name} ({planned.dataset.name}), {what or planned.split}: "
        f"{len(questions):,} questions about {len(questions.images):,} images"
        + (f" in {scene.max() + 1:,} scenes" if unit == "scenes" else "")
        + f", {seeds} seed{'s' * (seeds > 1)}."
    )
    return rows, tables.markdown(rows, scored, unit, planned.notes)


def _shuffled(by_seed: list[list[_Scored]]) -> Array:
    """Each seed's accuracy with shuffled images, over all its folds."""
    accuracy = [[fold.evaluation.shuffled_image_accuracy for fold in seed] for seed in by_seed]
    sizes = np.array([fold.evaluation.questions for fold in by_seed[0]])
    return np.asarray(np.array(accuracy, np.float64) @ sizes / sizes.sum())
