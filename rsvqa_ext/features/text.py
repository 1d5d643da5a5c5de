"""What a question encoder takes from outside: GloVe vectors, or a Hugging Face model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from rsvqa_ext.data import Vocabulary
from rsvqa_ext.errors import InputError
from rsvqa_ext.features.hugging_face import loading, whole_model
from rsvqa_ext.features.word_vectors import read_word_vectors
from rsvqa_ext.models import PretrainedEmbedding, QuestionSettings, WordEmbedding

SETTING = "model.question.encoder"
CHUNK = 20_000  # questions tokenised at once, which bounds the tokenizer's memory


class TextEncoder(msgspec.Struct, frozen=True, dict=True):
    """All of a Hugging Face encoder but its weights, so that a run needs no hub to answer."""

    config: dict[str, Any]
    tokenizer: str  # as the JSON of the tokenizers library

    @classmethod
    def create(cls, settings: QuestionSettings) -> "TextEncoder | None":
        """None unless the settings name an encoder."""
        if settings.encoder is None:
            return None
        with loading(SETTING, settings.encoder):
            from transformers import AutoConfig, AutoTokenizer

            config = AutoConfig.from_pretrained(settings.encoder)
            tokenizer = AutoTokenizer.from_pretrained(settings.encoder).backend_tokenizer
            if config.is_encoder_decoder:
                raise ValueError("it has a decoder too; choose an encoder, such as BERT")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return cls(msgspec.json.decode(config.to_json_string(use_diff=False)), tokenizer.to_str())

    @property
    def words(self) -> int:
        return int(self.config["vocab_size"])

    def encode(self, questions: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Tokens (questions, positions), padded with 0, and lengths (questions,)."""
        distinct = list(dict.fromkeys(questions))
        rows = [
            encoding.ids
            for start in range(0, len(distinct), CHUNK)
            for encoding in self._tokenizer.encode_batch_fast(distinct[start : start + CHUNK])
        ]
        lengths = np.array([len(row) for row in rows], np.int64)
        longest = int(lengths.max(initial=1))
        limit = self.config.get("max_position_embeddings", 512) - 2  # RoBERTa reserves two
        if longest > limit:
            raise InputError(
                f"the question '{distinct[lengths.argmax()][:60]}...' has {longest} tokens, "
                f"and the text encoder takes {limit}: shorten it"
            )
        tokens = np.zeros((len(rows), longest), np.int32)
        tokens[np.arange(longest) < lengths[:, None]] = list(chain.from_iterable(rows))
        numbers = {question: number for number, question in enumerate(distinct)}
        order = [numbers[question] for question in questions]
        return tokens[order], lengths[order]

    def pieces(self, question: str) -> list[str]:
        """The text of each token; a special token, which stands for none, by its name."""
        encoding = self._tokenizer.encode(question)
        spans = zip(encoding.offsets, encoding.tokens, strict=True)
        return [question[start:stop] or name for (start, stop), name in spans]

    @cached_property
    def _tokenizer(self) -> Any:
        with loading(SETTING, self.config["model_type"]):
            from tokenizers import Tokenizer
        return Tokenizer.from_str(self.tokenizer)


@torch.no_grad()
def load_pretrained(model: nn.Module, settings: QuestionSettings, vocabulary: Vocabulary) -> None:
    """Starts a fresh model's embeddings from what the settings name."""
    for module in model.modules():
        if isinstance(module, WordEmbedding) and settings.word_vectors:
            _load_word_vectors(module, Path(settings.word_vectors).expanduser(), vocabulary.words)
        elif isinstance(module, PretrainedEmbedding) and settings.encoder:
            with loading(SETTING, settings.encoder):
                pretrained = whole_model(type(module.encoder), settings.encoder)
            module.encoder.load_state_dict(pretrained.state_dict())


def _load_word_vectors(embedding: WordEmbedding, path: Path, words: Sequence[str]) -> None:
    vectors = read_word_vectors(path, words, embedding.width)
    table = embedding.table.weight
    # Words that the file lacks stay random, at the scale of the others.
    table *= torch.stack(list(vectors.values())).square().mean().sqrt().item()
    for token, word in enumerate(words, len(Vocabulary())):
        if word in vectors:
            table[token] = vectors[word]
