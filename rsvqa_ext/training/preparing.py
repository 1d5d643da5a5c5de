"""From a data set and a recipe to the questions, extractor and manifest of a new run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from rsvqa_ext import __version__
from rsvqa_ext.data import (
    Dataset,
    Questions,
    Vocabulary,
    image_digests,
    open_data,
    read_picture,
    sample_pictures,
    summarise_pictures,
)
from rsvqa_ext.data.splitting import draw_fraction
from rsvqa_ext.data.views import VIEWS, automatic_views
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache, TextEncoder
from rsvqa_ext.inference.devices import choose_device
from rsvqa_ext.inference.feed import cache_features
from rsvqa_ext.inference.progress import Reporter
from rsvqa_ext.inference.splits import cut_fold
from rsvqa_ext.models import ModelFactory
from rsvqa_ext.runs import DEFAULT_RECIPE, Manifest, Recipe, Run, TrainingData, load_recipe
from rsvqa_ext.training.processes import own_device

# Generated scenes need no download: on them these replace a built-in recipe's own values.
SCENE_SETTINGS = {"backbone": "tiny", "features.size": 128, "features.grid": None}


@dataclass(frozen=True)
class Material:
    """The questions that a run trains and validates on."""

    dataset: Dataset
    train: Questions
    val: Questions | None

    @classmethod
    def read(cls, dataset: Dataset, recipe: Recipe) -> "Material":
        if recipe.folds:
            train, _ = cut_fold(dataset, recipe, recipe.folds)
        else:
            train = Questions.concatenate([dataset.split(name) for name in recipe.train_splits])
        train = draw_fraction(train, recipe.train_fraction, recipe.seed)
        if not recipe.validates or recipe.val_split is None:
            return cls(dataset, train, None)
        if recipe.val_split not in dataset.splits:
            raise InputError(
                f"{dataset.path} has no split {recipe.val_split!r} to validate on; set val_split "
                f"to one of {', '.join(dataset.splits)}, or to none to keep the last epoch"
            )
        return cls(dataset, train, dataset.split(recipe.val_split))

    @property
    def parts(self) -> list[Questions]:
        return [self.train] if self.val is None else [self.train, self.val]

    def views(self, recipe: Recipe) -> int:
        """How many views of each training image there are, the image itself included."""
        if recipe.views != "auto":
            return recipe.views
        blind = recipe.model.architecture == "easy2hard" and not recipe.model.easy2hard.image
        if blind or recipe.features.regions == "files" or self.dataset.name == "vqa-v2":
            return 1
        # A quarter turn would squeeze a native size that is not square.
        return min(automatic_views(self.train), 4 if recipe.features.size == "native" else VIEWS)

    @cached_property
    def images(self) -> list[str]:
        """The digest of each image."""
        return image_digests([image for part in self.parts for image in part.images])

    @cached_property
    def digest(self) -> str:
        """It changes with anything that changes training, and not when files are moved."""
        return questions_digest(self.parts, self.images)


def questions_digest(parts: Sequence[Questions], images: Sequence[str]) -> str:
    """Of the questions, types and answers, and of `images`, the digests of theirs."""
    digest = hashlib.sha256("".join(images).encode())
    for part in parts:
        digest.update(part.image_index.astype("<i8").tobytes())
        for column in filter(None, (part.text, part.types, part.answers)):
            digest.update(msgspec.json.encode(column.values))
            digest.update(np.asarray(column.codes, "<i4").tobytes())
    return digest.hexdigest()


def recipe_for(
    data: object, source: str | Path | Recipe | None, settings: Mapping[str, Any] | None
) -> Recipe:
    """The recipe to use on `data`, which is None for generated scenes."""
    defaults = SCENE_SETTINGS if data is None else None
    return load_recipe(source or DEFAULT_RECIPE, settings, defaults=defaults)


def new_extractor(recipe: Recipe, questions: Questions, device: torch.device) -> Extractor:
    """The recipe's extractor for these questions' images."""
    sample = read_picture(questions.images[0], recipe.pixels)
    return Extractor.create(
        recipe.backbone, recipe.backbone_weights, recipe.features, device, sample
    )


def describe(
    material: Material,
    recipe: Recipe,
    factory: ModelFactory | None,
    device: torch.device,
    reporter: Reporter,
) -> tuple[Manifest, Extractor]:
    """A new run. One that starts from another keeps that one's words and answers in place."""
    dataset, train = material.dataset, material.train
    earlier = None if recipe.start_from is None else Run(recipe.start_from).manifest()
    answers = dataset.task.answer_vocabulary(train, earlier.answers if earlier else ())
    pictures = summarise_pictures(sample_pictures(train.images, recipe.pixels))
    reporter.note(*pictures.remarks())
    extractor = new_extractor(recipe, train, device)
    text_encoder = TextEncoder.create(recipe.model.question)
    vocabulary = earlier.vocabulary if earlier else Vocabulary()
    manifest = Manifest(
        release=__version__,
        recipe=recipe,
        own_model=None if factory is None else getattr(factory, "__qualname__", repr(factory)),
        data=TrainingData(
            name=dataset.name,
            path=None if dataset.name == "generated" else str(dataset.path),
            digest=material.digest,
            questions=len(train),
            images=len(train.images),
            examples=train.examples(),
        ),
        task=dataset.task,
        pictures=pictures,
        features=extractor.spec,
        answers=answers,
        vocabulary=vocabulary if text_encoder else vocabulary.extended(train.text),
        text_encoder=text_encoder,
    )
    return manifest, extractor


def extract(
    data: str | os.PathLike[str] | None = None,
    *,
    recipe: str | Path | Recipe | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str = "all",
    device: str | torch.device | None = None,
    quiet: bool = False,
) -> FeatureCache:
    """Fill the feature cache ahead of training. Processes that do so at once share the work."""
    resolved, reporter = recipe_for(data, recipe, settings), Reporter(quiet)
    dataset = open_data(data, resolved)
    reporter.note(*dataset.notes)
    questions = dataset.split(split, answered=False)
    reporter.note(*summarise_pictures(sample_pictures(questions.images, resolved.pixels)).remarks())
    extractor = new_extractor(resolved, questions, own_device(choose_device(device)))
    cache = cache_features(extractor, questions, resolved.pixels, reporter)
    if split in ("all", *resolved.train_splits) and resolved.views != 1:
        _extract_views(dataset, resolved, extractor, reporter)
    return cache


def _extract_views(
    dataset: Dataset, recipe: Recipe, extractor: Extractor, reporter: Reporter
) -> None:
    try:
        material = Material.read(dataset, recipe)
    except InputError as error:  # such as a table without answers, which can only be asked about
        reporter.note(f"no views are extracted, since this cannot be trained on: {error}")
        return
    views = material.views(recipe)
    if added := cache_features(extractor, material.train, recipe.pixels, reporter, views).extracted:
        reporter.say(f"Extracted {added:,} flipped or turned views of the training images")
