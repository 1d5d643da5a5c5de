"""Easy-to-Hard's question encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.models.embedding import Embedding, WordEmbedding


class GruEncoder(nn.Module):
    """A question as the state of a one-layer GRU after its last word."""

    def __init__(self, embedding: Embedding, width: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.gru = nn.GRU(embedding.width, width, batch_first=True)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """(questions, width)"""
        return self.fused(tokens, lengths) if tokens.is_cpu else self.stock(tokens, lengths)

    def fused(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        input_weight, weight, input_bias, bias = self.gru.parameters()
        vectors, words = self._words(tokens, lengths)
        return ops.gru(F.linear(vectors, input_weight, input_bias), weight, bias, words, lengths)

    def stock(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        # Packing would read the lengths on the host. Padding cannot reach an earlier state.
        states: Tensor = self.gru(self.embedding(tokens, lengths))[0]
        last = (lengths - 1)[:, None, None].expand(-1, 1, states.shape[2])
        return states.gather(1, last).squeeze(1)

    def _words(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's distinct vectors, and which of them each token has."""
        if isinstance(self.embedding, WordEmbedding):
            distinct, words = tokens.unique(return_inverse=True)
            return self.embedding(distinct, lengths), words
        vectors = self.embedding(tokens, lengths).flatten(0, 1)  # each depends on its context
        return vectors, torch.arange(tokens.numel()).view(tokens.shape)
