"""Sequences of unequal length, held so that the layers between attentions skip their padding."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rsvqa_ext.models.embedding import within


def skips_padding(lengths: Tensor) -> bool:
    """Skipping makes shapes depend on values, which would stall a GPU or break a compiled graph."""
    return lengths.is_cpu and not torch.compiler.is_compiling()


@dataclass(frozen=True)
class Sequences:
    """Words, cells or regions, one sequence after another."""

    tokens: Tensor  # (tokens, width)
    shape: tuple[int, int]  # (rows, positions) when padded
    lengths: Tensor | None  # (rows,), or None if every row is full
    places: Tensor | None  # (tokens,) among rows * positions, or None if padding is held too

    @staticmethod
    def of(padded: Tensor, lengths: Tensor | None) -> "Sequences":
        """From (rows, positions, width). What the padding holds, even NaN, has no effect."""
        rows, positions, _ = padded.shape
        tokens, places = padded.flatten(0, 1), None
        if lengths is not None:
            present = within(lengths, positions).flatten()
            if skips_padding(lengths):
                places = present.nonzero()[:, 0]
                tokens = tokens.index_select(0, places)
            else:
                tokens = tokens.where(present[:, None], 0)
        return Sequences(tokens, (rows, positions), lengths, places)

    def holding(self, tokens: Tensor) -> "Sequences":
        return replace(self, tokens=tokens)

    def pad(self, tokens: Tensor) -> Tensor:
        """One vector for each of these tokens, as (rows, positions, width)."""
        if self.places is not None:
            whole = tokens.new_zeros(self.shape[0] * self.shape[1], tokens.shape[1])
            tokens = whole.index_copy_(0, self.places, tokens)
        return torch.unflatten(tokens, 0, self.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        tokens = padded.flatten(0, 1)
        return tokens if self.places is None else tokens.index_select(0, self.places)

    def select(self, index: Tensor) -> "Sequences":
        """Some rows, in any order and with repeats."""
        lengths = None if self.lengths is None else self.lengths.index_select(0, index)
        return Sequences.of(self.pad(self.tokens).index_select(0, index), lengths)
