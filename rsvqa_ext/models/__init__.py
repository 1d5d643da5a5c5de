"""The models: ordinary modules that map a `Batch` to logits of shape (questions, answers)."""

from collections.abc import Callable

from torch import nn

from rsvqa_ext.models.batch import Batch, Sizes
from rsvqa_ext.models.easy_to_hard import EasyToHard
from rsvqa_ext.models.embedding import PretrainedEmbedding, WordEmbedding
from rsvqa_ext.models.jgrcan import Jgrcan
from rsvqa_ext.models.settings import (
    EasyToHardSettings,
    JgrcanSettings,
    ModelSettings,
    QuestionSettings,
)

ModelFactory = Callable[[Sizes], nn.Module]

# In both models, the parameters with one row per word, and those with one row per answer.
WORD_PARAMETERS = ("encoder.embedding.table.weight",)
ANSWER_PARAMETERS = ("answer.weight", "answer.bias")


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
    "ANSWER_PARAMETERS",
    "WORD_PARAMETERS",
    "Batch",
    "EasyToHard",
    "EasyToHardSettings",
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
