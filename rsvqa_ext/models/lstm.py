"""JGRCAN's word encoder."""

import torch
from torch import Tensor, nn

from rsvqa_ext.models.embedding import Embedding


class BiLstmEncoder(nn.Module):
    """Each word as the joined states of a forward and a backward LSTM (section 3.1.1)."""

    def __init__(self, embedding: Embedding, width: int) -> None:
        super().__init__()
        self.embedding = embedding
        # A bidirectional nn.LSTM starts from the padding unless it is packed, and packing reads
        # the lengths on the host. So each question is reversed within its own length instead.
        self.rightward = nn.LSTM(embedding.width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(embedding.width, width // 2, batch_first=True)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        words = self.embedding(tokens, lengths)
        words = words.to(self.rightward.weight_ih_l0.dtype)
        # Autocast would ask oneDNN for bfloat16 even on a CPU that lacks it, and cuDNN for float16.
        with torch.autocast(words.device.type, enabled=False):
            rightward = self.rightward(words)[0]
            leftward = _reverse(self.leftward(_reverse(words, lengths))[0], lengths)
        return torch.cat([rightward, leftward], dim=2)  # (questions, positions, width)


def _reverse(sequences: Tensor, lengths: Tensor) -> Tensor:
    """Reverses the words and, separately, the padding after them."""
    questions, positions, _ = sequences.shape
    steps = torch.arange(positions, device=lengths.device)
    starts = positions * torch.arange(questions, device=lengths.device)
    rows = starts[:, None] + (lengths[:, None] - 1 - steps) % positions
    return sequences.flatten(0, 1).index_select(0, rows.flatten()).view(sequences.shape)
