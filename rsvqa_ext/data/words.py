"""Questions as words, and words as numbers."""

import re
import unicodedata
from collections.abc import Iterable

import msgspec
import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data.questions import Column
from rsvqa_ext.errors import InputError

PADDING = 0
UNKNOWN = 1
MAX_WORDS = 256
_FIRST_WORD = 2
_WORD = re.compile(r"[^\W_]+|[<>=%]")


def find_words(text: str) -> list[str]:
    """Lower-case words, numbers and the signs < > = %. Other punctuation is dropped."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower())


def split_words(question: str) -> list[str]:
    """A question's words, of which it must have at least one and not too many."""
    if not isinstance(question, str):  # such as a data frame's NaN
        raise InputError(f"the question {question!r} is not text; write one out")
    words = find_words(question)
    if not words:
        raise InputError(f"the question {question[:40]!r} has no words; write one out")
    if len(words) > MAX_WORDS:
        raise InputError(
            f"the question {question[:40]!r}... has {len(words):,} words; "
            f"shorten it to the limit of {MAX_WORDS}"
        )
    return words


class Vocabulary(msgspec.Struct, frozen=True):
    """The words that a model knows. Their tokens follow `PADDING` and `UNKNOWN`, in order."""

    words: tuple[str, ...] = ()

    def __len__(self) -> int:
        return _FIRST_WORD + len(self.words)

    def extended(self, questions: Column | Iterable[str]) -> "Vocabulary":
        """With the questions' new words at the end, so that known words keep their tokens."""
        found = {word for text in _column(questions).values for word in split_words(text)}
        return Vocabulary((*self.words, *sorted(found.difference(self.words))))

    def encode(
        self, questions: Column | Iterable[str], max_words: int | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Padded tokens (questions, longest) and lengths, keeping at most `max_words` of each."""
        column = _column(questions)
        token_of = {word: token for token, word in enumerate(self.words, _FIRST_WORD)}
        flat: list[int] = []
        lengths = np.empty(len(column.values), np.int64)
        for row, text in enumerate(column.values):
            words = split_words(text)[:max_words]
            flat += [token_of.get(word, UNKNOWN) for word in words]
            lengths[row] = len(words)
        tokens = np.full((len(lengths), lengths.max(initial=0)), PADDING, np.int32)
        tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = flat
        return tokens[column.codes], lengths[column.codes]

    def unknown_words(self, question: str) -> list[str]:
        known = set(self.words)
        return [word for word in dict.fromkeys(split_words(question)) if word not in known]


def _column(questions: Column | Iterable[str]) -> Column:
    return questions if isinstance(questions, Column) else Column.of(questions)
