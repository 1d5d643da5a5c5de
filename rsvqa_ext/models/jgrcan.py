"""JGRCAN: co-attention between a question and joint grid and region features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.models.batch import Batch, Sizes
from rsvqa_ext.models.co_attention import DecoderLayer, EncoderLayer, two_layers
from rsvqa_ext.models.embedding import Embedding, within
from rsvqa_ext.models.explanation import Explanation
from rsvqa_ext.models.linear import Linear
from rsvqa_ext.models.lstm import BiLstmEncoder
from rsvqa_ext.models.settings import JgrcanSettings


class Pooled(NamedTuple):
    vector: Tensor  # (rows, width)
    weights: Tensor  # (rows, positions), zero on padding


class AttentionPool(nn.Module):
    """A sequence's sum, weighted by a two-layer MLP (section 3.3). An empty one gives zeros."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.score = two_layers(settings.width, settings.width, 1, settings.dropout)

    def forward(self, sequence: Tensor, lengths: Tensor | None) -> Pooled:
        scores: Tensor = self.score(sequence).squeeze(2)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if lengths is None:
            weights = scores.softmax(1)
        else:
            present = within(lengths, scores.shape[1])
            # Minus infinity would make the softmax of an empty row NaN.
            weights = scores.where(present, torch.finfo(scores.dtype).min).softmax(1) * present
        return Pooled((weights[..., None].to(sequence.dtype) * sequence).sum(1), weights)


class Decoder(nn.Module):
    """One kind of visual feature, guided by the question and pooled to a vector."""

    def __init__(self, settings: JgrcanSettings, feature_width: int) -> None:
        super().__init__()
        self.project = Linear(feature_width, settings.width)
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.layers))
        self.pool = AttentionPool(settings)

    def forward(
        self, features: Tensor, lengths: Tensor | None, words: Tensor, batch: Batch
    ) -> Pooled:
        if lengths is not None:  # NaN in the padding would reach the weights' gradients
            features = features.where(within(lengths, features.shape[1])[..., None], 0)
        first, *rest = self.layers
        # Up to the first guided attention nothing depends on the question: a row is an image.
        visual = first(self.project(features), lengths, words, batch.lengths, batch.index)
        if lengths is not None:
            lengths = lengths.index_select(0, batch.index)
        for layer in rest:
            visual = layer(visual, lengths, words, batch.lengths)
        pooled: Pooled = self.pool(visual, lengths)
        return pooled


class Jgrcan(nn.Module):
    """One encoder for the question, and a decoder each for the grid and the regions (figure 1)."""

    def __init__(self, settings: JgrcanSettings, sizes: Sizes, embedding: Embedding) -> None:
        super().__init__()
        self.encoder = BiLstmEncoder(embedding, settings.width)
        self.layers = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.layers))
        self.pool = AttentionPool(settings)
        self.grid = Decoder(settings, sizes.map_shape[0]) if settings.grid else None
        self.regions = Decoder(settings, _region_width(sizes)) if settings.regions else None
        self.fusion = nn.Sequential(
            Linear((1 + settings.grid + settings.regions) * settings.width, settings.fusion),
            nn.LayerNorm(settings.fusion),
        )
        self.answer = Linear(settings.fusion, sizes.answers)

    def forward(self, batch: Batch) -> Tensor:
        joint = torch.cat([pooled.vector for pooled in self._attend(batch).values()], dim=1)
        logits: Tensor = self.answer(self.fusion(joint))
        return logits  # the loss applies the sigmoid

    @torch.no_grad()
    def explain(self, batch: Batch) -> Explanation:
        """The pooling weights of the words, the grid's cells and the regions."""
        weights = {name: pooled.weights for name, pooled in self._attend(batch).items()}
        if self.grid is not None:
            weights["grid"] = weights["grid"].unflatten(1, batch.maps.shape[2:])
        return Explanation(**weights)

    def _attend(self, batch: Batch) -> dict[str, Pooled]:
        words = self.encoder(batch.tokens, batch.lengths)
        for layer in self.layers:
            words = layer(words, batch.lengths)
        pooled = {"words": self.pool(words, batch.lengths)}
        if self.grid is not None:
            pooled["grid"] = self.grid(batch.grid(), None, words, batch)
        if self.regions is not None:
            pooled["regions"] = self.regions(batch.regions, batch.region_lengths, words, batch)
        return pooled


def _region_width(sizes: Sizes) -> int:
    if sizes.region_width is None:
        raise InputError(
            "model.jgrcan.regions is true but no region features are made: "
            "set features.regions (to 'pyramid', say), or model.jgrcan.regions to false"
        )
    return sizes.region_width
