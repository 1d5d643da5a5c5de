"""Word vectors from a GloVe text file: on each line a word, then its numbers."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rsvqa_ext.errors import InputError


def read_word_vectors(path: Path, words: Collection[str], width: int) -> dict[str, Tensor]:
    """The vectors that the file has for `words`. It is streamed, and other lines are not parsed."""
    wanted, vectors = set(words), {}
    try:
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            for number, line in enumerate(file, 1):
                word, _, rest = line.partition(" ")
                if word not in wanted or word in vectors:
                    continue
                cells = rest.split()
                if number == 1 and len(cells) == 1:  # the "count width" line of word2vec's files
                    continue
                # The largest GloVe file has a few phrases, such as "at name@domain.com".
                if len(cells) > width and not _is_number(cells[0]):
                    continue
                vectors[word] = _vector(cells, width, f"{path}, line {number}")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"word_vectors: {path} cannot be read as UTF-8 text ({error})") from error
    if not vectors:
        raise InputError(
            f"word_vectors: {path} has none of the questions' words; is it GloVe text?"
        )
    return vectors


def _is_number(cell: str) -> bool:
    try:
        return bool(np.isfinite(float(cell)))
    except ValueError:
        return False


def _vector(cells: list[str], width: int, place: str) -> Tensor:
    if not all(map(_is_number, cells)):
        raise InputError(f"{place}: expected a word and then only numbers")
    if len(cells) != width:
        raise InputError(
            f"{place}: {len(cells)} numbers, but model.question.embedding is {width}. "
            "Set it to the file's width"
        )
    return torch.tensor([float(cell) for cell in cells])
