"""Which questions of a data set are scored, held out, and predicted."""

import numpy as np

from rsvqa_ext.data import Dataset, Questions, image_digests
from rsvqa_ext.data.splitting import draw_folds
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.progress import Reporter
from rsvqa_ext.runs import Recipe, Run

UNSEEN_IMAGES = "unseen images"
HELD_OUT = "held-out"


def cut_fold(dataset: Dataset, recipe: Recipe, folds: int) -> tuple[Questions, Questions]:
    """The questions outside the recipe's fold, and those in it."""
    pool = Questions.concatenate([dataset.split(name) for name in recipe.folded_splits])
    held_out = draw_folds(pool, folds, recipe.split_seed) == recipe.fold
    return pool.select(~held_out), pool.select(held_out)


def split_or_fold(dataset: Dataset, recipe: Recipe, name: str) -> Questions:
    """A split of the data set, or the fold that the recipe holds out."""
    if name == HELD_OUT and recipe.folds:
        return cut_fold(dataset, recipe, recipe.folds)[1]
    return dataset.split(name)


def questions_to_score(
    run: Run, dataset: Dataset, split: str | None, reporter: Reporter
) -> tuple[str, Questions, int]:
    """The split's name, its questions, and how many were left out for their image."""
    manifest = run.manifest()
    # The table of a run that was split by question has no image that training did not see.
    leaks = manifest.recipe.split_by == "question" and str(dataset.path) == manifest.data.path
    whole = split is None and dataset.sheet is not None and dataset.drawn and not leaks
    name = "all" if whole else split or "test"
    questions = split_or_fold(dataset, manifest.recipe, name)
    known = run.seen_images()
    seen = np.array([digest in known for digest in image_digests(questions.images)])
    if not seen.any():
        return name, questions, 0
    groups = np.array(questions.groups)
    neighbours = whole & ~seen & np.isin(groups, groups[seen]) & (groups != "")
    seen |= neighbours
    about_seen = seen[questions.image_index]
    overlap = (
        f"{about_seen.sum():,} of {len(questions):,} questions are about images that this run was "
        f"trained or selected on{', or others of their groups' if neighbours.any() else ''}"
    )
    if not whole:
        reporter.note(f"{overlap}, so the score flatters it")
        return name, questions, 0
    if seen.all():
        raise InputError(f"{dataset.path}: {overlap}; add --split all to score them none the less")
    reporter.note(f"{overlap}, and are left out")
    return UNSEEN_IMAGES, questions.select(~about_seen), int(about_seen.sum())


def questions_to_predict(dataset: Dataset, split: str | None) -> Questions:
    """By default every row of a table, and the test split of a data set that has one."""
    default = "test" if dataset.sheet is None and "test" in dataset.splits else "all"
    return dataset.split(split or default, answered=False)
