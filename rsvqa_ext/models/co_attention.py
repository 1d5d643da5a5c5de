"""JGRCAN's co-attention layer, from the SA and GA units of MCAN (Yu et al. 2019).

Sequences are (rows, positions, width). Only the first `lengths` positions of a row are attended to.
"""

import torch
from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.models.dropout import Dropout
from rsvqa_ext.models.linear import Linear
from rsvqa_ext.models.settings import JgrcanSettings


class AddNorm(nn.Module):
    """The end of every unit: dropout, the residual connection and layer normalisation."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(settings.width))
        self.bias = nn.Parameter(torch.zeros(settings.width))
        self.dropout = settings.dropout

    def forward(self, update: Tensor, residual: Tensor) -> Tensor:
        dropout_p = self.dropout if self.training else 0.0
        return ops.residual_layer_norm(
            update, residual, self.weight, self.bias, dropout_p=dropout_p
        )


class Attention(nn.Module):
    """Multi-head attention of a sequence to itself (SA) or to the question (GA)."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.query = Linear(settings.width, settings.width)
        self.key = Linear(settings.width, settings.width, bias=False)  # softmax cancels a bias
        self.value = Linear(settings.width, settings.width)
        self.output = Linear(settings.width, settings.width)
        self.add_norm = AddNorm(settings)
        self.heads = settings.heads
        self.dropout = settings.dropout

    def forward(
        self, sequence: Tensor, source: Tensor, lengths: Tensor | None, index: Tensor | None = None
    ) -> Tensor:
        """With `index`, `sequence` has a row per image; `source` and the result, per question."""
        query = self.query(sequence)
        if index is not None:
            query, sequence = query.index_select(0, index), sequence.index_select(0, index)
        attended = ops.attention(
            self._split_heads(query),
            self._split_heads(self.key(source)),
            self._split_heads(self.value(source)),
            key_lengths=lengths,
            dropout_p=self.dropout if self.training else 0.0,
        )
        result: Tensor = self.add_norm(self.output(attended.transpose(1, 2).flatten(2)), sequence)
        return result

    def _split_heads(self, sequence: Tensor) -> Tensor:
        return torch.unflatten(sequence, 2, (self.heads, -1)).transpose(1, 2)


def two_layers(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        Linear(inputs, hidden), nn.ReLU(), Dropout(dropout), Linear(hidden, outputs)
    )


class FeedForward(nn.Module):
    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        width = settings.width
        self.layers = two_layers(width, settings.feed_forward, width, settings.dropout)
        self.add_norm = AddNorm(settings)

    def forward(self, sequence: Tensor) -> Tensor:
        result: Tensor = self.add_norm(self.layers(sequence), sequence)
        return result


class EncoderLayer(nn.Module):
    """The words attend to one another (section 3.2.1)."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.self_attention = Attention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        result: Tensor = self.feed_forward(self.self_attention(words, words, lengths))
        return result


class DecoderLayer(nn.Module):
    """Cells or regions attend to one another, then to the encoded words (section 3.2.2)."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.self_attention = Attention(settings)
        self.guided_attention = Attention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(
        self,
        visual: Tensor,
        lengths: Tensor | None,
        words: Tensor,
        word_lengths: Tensor,
        index: Tensor | None = None,
    ) -> Tensor:
        visual = self.self_attention(visual, visual, lengths)
        result: Tensor = self.feed_forward(
            self.guided_attention(visual, words, word_lengths, index)
        )
        return result
