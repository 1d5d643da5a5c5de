"""The models: ordinary modules that map a `Batch` to logits of shape (questions, answers)."""

from collections.abc import Callable

from torch import nn

from rsvqa_ext.models.batch import Batch, Sizes
from rsvqa_ext.models.easy_to_hard import EasyToHard
from rsvqa_ext.models.embedding import PretrainedEmbedding, WordEmbedding
from rsvqa_ext.models.explanation import Explanation
from rsvqa_ext.models.jgrcan import Jgrcan
from rsvqa_ext.models.settings import (
    EasyToHardSettings,
    JgrcanSettings,
    ModelSettings,
    QuestionSettings,
)

ModelFactory = Callable[[Sizes], nn.Module]


def build_model(settings: ModelSettings, sizes: Sizes) -> nn.Module:
    """A model with fresh weights, drawn from torch's generator. Reads no file."""
    embedding = (
        WordEmbedding(sizes.words, settings.question.embedding)
        if sizes.text_encoder is None
        else PretrainedEmbedding(sizes.text_encoder)
    )
    if settings.architecture == "jgrcan":
        return Jgrcan(settings.jgrcan, sizes, embedding)
    return EasyToHard(settings.easy2hard, sizes, embedding)


__all__ = [
    "Batch",
    "EasyToHard",
    "EasyToHardSettings",
    "Explanation",
    "Jgrcan",
    "JgrcanSettings",
    "ModelFactory",
    "ModelSettings",
    "PretrainedEmbedding",
    "QuestionSettings",
    "Sizes",
    "WordEmbedding",
    "build_model",
]
