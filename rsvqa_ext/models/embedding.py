"""One vector per token: from a trained table, or from a frozen Hugging Face encoder."""

from typing import Any, Self

import torch
from torch import Tensor, nn

# These encoders take a finished attention mask. Given a plain one, `transformers` reads on the
# host whether it has any padding, which stalls a GPU at every step.
TAKE_ADDITIVE_MASK = ("bert", "distilbert", "roberta", "xlm-roberta")


def within(lengths: Tensor, positions: int) -> Tensor:
    """(rows, positions), true where a position is not padding."""
    return torch.arange(positions, device=lengths.device) < lengths[:, None]


class WordEmbedding(nn.Module):
    """A trained vector for each word of the vocabulary."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.table = nn.Embedding(words, width)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        vectors: Tensor = self.table(tokens)  # (questions, positions, width)
        return vectors


class PretrainedEmbedding(nn.Module):
    """The token outputs of a frozen encoder, whose weights are saved with the model's."""

    def __init__(self, config: dict[str, Any]) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        # Left to the configuration, which a run stores, the attention could name code to download.
        self.encoder = AutoModel.from_config(
            AutoConfig.for_model(**config), dtype=torch.float32, attn_implementation="eager"
        )
        self.encoder.requires_grad_(False).eval()
        self.width: int = self.encoder.config.hidden_size

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.eval()
        return self

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        mask = within(lengths, tokens.shape[1])
        if self.encoder.config.model_type in TAKE_ADDITIVE_MASK:
            mask = torch.where(mask, 0.0, -torch.inf)[:, None, None].to(self.encoder.dtype)
        vectors: Tensor = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return vectors


Embedding = WordEmbedding | PretrainedEmbedding
