"""Which questions go into which update, and how processes share an update out."""

import math
from typing import NamedTuple

import numpy as np

from rsvqa_ext.inference.feed import Rows
from rsvqa_ext.runs import Recipe

SMALLEST_BATCH = 16  # that `min_updates` leads to


class Share(NamedTuple):
    """The questions of one forward and backward pass, which may be none."""

    rows: Rows
    total: int  # questions in the whole update, over all passes and processes
    last: bool  # whether the optimiser steps after this pass


def batch_shape(recipe: Recipe, questions: int) -> tuple[int, int]:
    """Questions in a batch, and from one image. Both shrink, so a batch keeps its many images."""
    size = min(recipe.batch_size, max(SMALLEST_BATCH, questions // recipe.min_updates))
    return size, math.ceil(recipe.questions_per_image * size / recipe.batch_size)


def plan_epoch(image: Rows, size: int, per_image: int, rng: np.random.Generator) -> list[Rows]:
    """Deal every question once into batches of at most `size`.

    `image` gives each question's image. Questions travel in groups of up to `per_image` from one
    image, so that image-only layers run a few times in a batch. Batches differ in size by at most
    one: a short last batch would give its few questions a whole update's say.
    """
    shuffled = rng.permutation(len(image))
    by_image = shuffled[np.argsort(image[shuffled], kind="stable")]
    counts = np.bincount(image)
    place = np.arange(len(image)) - np.repeat(counts.cumsum() - counts, counts)
    group = np.cumsum(place % per_image == 0) - 1
    order = by_image[np.argsort(rng.permutation(group[-1] + 1)[group], kind="stable")]
    return np.array_split(order, math.ceil(len(order) / size))


def draw_views(image: Rows, updates: list[Rows], views: int, rng: np.random.Generator) -> Rows:
    """A view for each question. In an update an image has one, so that its questions share it."""
    drawn = np.zeros_like(image)
    for rows in updates:
        images, index = np.unique(image[rows], return_inverse=True)
        drawn[rows] = rng.integers(views, size=len(images))[index]
    return drawn


def share_out(updates: list[Rows], passes: int, rank: int, processes: int) -> list[Share]:
    """One process's passes. Every process gets equally many, so that none waits for ever."""
    return [
        Share(rows, len(update), last=number == passes)
        for update in updates
        for number, rows in enumerate(
            np.array_split(np.array_split(update, processes)[rank], passes), start=1
        )
    ]
