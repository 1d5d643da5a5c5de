"""JGRCAN's co-attention layer, from the SA and GA units of MCAN (Yu et al. 2019)."""

import torch
from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.models.dropout import Dropout
from rsvqa_ext.models.linear import Linear
from rsvqa_ext.models.sequences import Sequences
from rsvqa_ext.models.settings import JgrcanSettings


class AddNorm(nn.Module):
    """The end of every unit: dropout, the residual connection and layer normalisation."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(settings.width))
        self.bias = nn.Parameter(torch.zeros(settings.width))
        self.dropout = settings.dropout

    def forward(self, update: Tensor, residual: Sequences) -> Sequences:
        dropout_p = self.dropout if self.training else 0.0
        tokens = ops.residual_layer_norm(
            update, residual.tokens, self.weight, self.bias, dropout_p=dropout_p
        )
        return residual.holding(tokens)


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
        self, target: Sequences, source: Sequences, index: Tensor | None = None
    ) -> Sequences:
        """With `index`, `target` has a row per image; `source` and the result, per question."""
        query = target.pad(self.query(target.tokens))
        if index is not None:
            query, target = query.index_select(0, index), target.select(index)
        attended = ops.attention(
            self._split_heads(query),
            self._split_heads(source.pad(self.key(source.tokens))),
            self._split_heads(source.pad(self.value(source.tokens))),
            key_lengths=source.lengths,
            dropout_p=self.dropout if self.training else 0.0,
        )
        update = self.output(target.unpad(attended.transpose(1, 2).flatten(2)))
        result: Sequences = self.add_norm(update, target)
        return result

    def _split_heads(self, padded: Tensor) -> Tensor:
        return torch.unflatten(padded, 2, (self.heads, -1)).transpose(1, 2)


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

    def forward(self, sequences: Sequences) -> Sequences:
        result: Sequences = self.add_norm(self.layers(sequences.tokens), sequences)
        return result


class EncoderLayer(nn.Module):
    """The words attend to one another (section 3.2.1)."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.self_attention = Attention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, words: Sequences) -> Sequences:
        result: Sequences = self.feed_forward(self.self_attention(words, words))
        return result


class DecoderLayer(nn.Module):
    """Cells or regions attend to one another, then to the encoded words (section 3.2.2)."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.self_attention = Attention(settings)
        self.guided_attention = Attention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(
        self, visual: Sequences, words: Sequences, index: Tensor | None = None
    ) -> Sequences:
        visual = self.self_attention(visual, visual)
        result: Sequences = self.feed_forward(self.guided_attention(visual, words, index))
        return result
