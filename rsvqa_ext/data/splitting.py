"""Splits for data that comes without them, folds, and fractions."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data.dataset import DataSettings
from rsvqa_ext.data.digests import image_digests
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.errors import InputError

SPLITS = ("train", "val", "test")
_HELD_OUT = 0.1


def draw_splits(
    questions: Questions, settings: DataSettings, names: Sequence[str] = SPLITS
) -> NDArray[np.int32]:
    """Each question's position in `names`: a tenth for each later name, the rest for the first."""
    units: NDArray[np.integer]
    if settings.split_by == "question":
        units = np.random.default_rng(settings.split_seed).permutation(len(questions))
    else:
        units = rank_scenes(questions, settings.split_seed)[questions.image_index]
    count = int(units.max(initial=-1)) + 1
    if count < len(names):
        kind = "questions" if settings.split_by == "question" else "different images or groups"
        raise InputError(
            f"{count} {kind} are too few to split into {', '.join(names)}; "
            "add more, or name each row's split in a split column"
        )
    places = units // max(1, round(count * _HELD_OUT)) + 1
    return np.where(places < len(names), places, 0).astype(np.int32)


def draw_folds(questions: Questions, folds: int, seed: int) -> NDArray[np.int64]:
    """Each question's fold, from 1. Whole scenes go, the largest first, to the smallest fold."""
    scene = rank_scenes(questions, seed)[questions.image_index]
    sizes = np.bincount(scene)
    if len(sizes) < folds:
        raise InputError(
            f"{len(sizes)} different scenes (images or groups) are too few for {folds} folds"
        )
    filled, fold = np.zeros(folds, np.int64), np.empty(len(sizes), np.int64)
    for one in np.argsort(-sizes, kind="stable").tolist():
        fold[one] = filled.argmin()
        filled[fold[one]] += sizes[one]
    return fold[scene] + 1


def draw_fraction(questions: Questions, fraction: float, seed: int) -> Questions:
    """All the questions of a share of the images. With one seed, a smaller share is a subset."""
    if fraction == 1:
        return questions
    rank = rank_scenes(questions, seed, grouped=False)
    kept = max(1, round(fraction * (int(rank.max()) + 1)))
    return questions.select(rank[questions.image_index] < kept)


def rank_scenes(questions: Questions, seed: int, grouped: bool = True) -> NDArray[np.int32]:
    """A seeded rank for each image, shared by equal images and, if `grouped`, within a group.

    Ranks come from content, so they survive renaming the files and reordering the rows.
    """
    digests = image_digests(questions.images)
    parents = {digest: digest for digest in digests}

    def root(digest: str) -> str:
        while parents[digest] != digest:
            parents[digest] = parents[parents[digest]]
            digest = parents[digest]
        return digest

    first_of_group: dict[str, str] = {}
    for digest, group in zip(digests, questions.groups, strict=True):
        if group and grouped:
            low, high = sorted((root(digest), root(first_of_group.setdefault(group, digest))))
            parents[high] = low
    scenes = Column.of(hashlib.sha256(f"{seed} {root(d)}".encode()).hexdigest() for d in digests)
    return np.argsort(np.argsort(scenes.values)).astype(np.int32)[scenes.codes]
