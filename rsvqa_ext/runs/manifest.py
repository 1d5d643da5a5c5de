"""`run.json`: all that it takes, beside the weights, to answer as the run was trained to."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray
from torch import nn

from rsvqa_ext.data import ImageSummary, Task, Vocabulary
from rsvqa_ext.data.answers import amount_rank
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import FeatureSpec, TextEncoder
from rsvqa_ext.models import ModelFactory, Sizes, build_model
from rsvqa_ext.runs.recipe import Recipe

FORMAT = 2  # Raise it with any change that an earlier release would misread.
VQA_V2_WORDS = 14  # as in the JGRCAN paper and in MCAN


class TrainingData(msgspec.Struct, frozen=True, kw_only=True):
    """What a run learned from."""

    name: str  # the format, such as "rsvqa-lr" or "table"
    path: str | None  # None for generated scenes
    digest: str  # of the training and validation questions, answers and images
    questions: int
    images: int
    examples: tuple[str, ...] = ()  # a few of the questions, to show what the run can be asked


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Written before the first epoch."""

    format: int = FORMAT
    release: str
    recipe: Recipe
    own_model: str | None  # the name of the user's `model=` factory
    data: TrainingData
    task: Task
    pictures: ImageSummary
    features: FeatureSpec
    answers: list[str]
    vocabulary: Vocabulary
    text_encoder: TextEncoder | None  # in place of the vocabulary

    @property
    def sizes(self) -> Sizes:
        text = self.text_encoder
        return Sizes(
            map_shape=self.features.map_shape,
            region_width=self.features.region_width,
            words=len(self.vocabulary) if text is None else text.words,
            answers=len(self.answers),
            amounts=tuple(map(amount_rank, self.answers)),
            text_encoder=None if text is None else text.config,
        )

    @property
    def sigmoid(self) -> bool:
        """Whether each answer is scored by itself, rather than by a softmax over all."""
        return self.task.soft or self.recipe.loss == "binary_cross_entropy"

    @property
    def max_words(self) -> int | None:
        """Where questions are cut. Unless the recipe says so, only VQA-v2's are."""
        return self.recipe.max_words or (VQA_V2_WORDS if self.data.name == "vqa-v2" else None)

    def encode(self, questions: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Padded tokens (questions, longest) and lengths."""
        if self.text_encoder is not None:
            return self.text_encoder.encode(questions)
        return self.vocabulary.encode(questions, self.max_words)

    def new_model(self, factory: ModelFactory | None = None) -> nn.Module:
        """The run's model with fresh weights."""
        if isinstance(factory, nn.Module):
            raise InputError("model= takes a function from Sizes to a module, not the module")
        if factory is not None:
            return factory(self.sizes)
        if self.own_model is not None:
            raise InputError(
                f"this run was trained with its own model, {self.own_model}; use it from Python, "
                "and pass that factory as model="
            )
        return build_model(self.recipe.model, self.sizes)
