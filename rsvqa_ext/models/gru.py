"""Easy-to-Hard's question encoder."""

from torch import Tensor, nn

from rsvqa_ext.models.embedding import Embedding


class GruEncoder(nn.Module):
    """A question as the state of a one-layer GRU after its last word."""

    def __init__(self, embedding: Embedding, width: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.gru = nn.GRU(embedding.width, width, batch_first=True)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        # Packing would read the lengths on the host. Padding cannot reach an earlier state.
        states: Tensor = self.gru(self.embedding(tokens, lengths))[0]
        last = (lengths - 1)[:, None, None].expand(-1, 1, states.shape[2])
        return states.gather(1, last).squeeze(1)  # (questions, width)
