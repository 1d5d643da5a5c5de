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
from rsvqa_ext.models.sequences import Sequences
from rsvqa_ext.models.settings import JgrcanSettings


class Pooled(NamedTuple):
    vector: Tensor  # (rows, width)
    weights: Tensor  # (rows, positions), zero on padding


class AttentionPool(nn.Module):
    """A sequence's sum, weighted by a two-layer MLP (section 3.3). An empty one gives zeros."""

    def __init__(self, settings: JgrcanSettings) -> None:
        super().__init__()
        self.score = two_layers(settings.width, settings.width, 1, settings.dropout)

    def forward(self, sequences: Sequences) -> Pooled:
        padded, lengths = sequences.pad(sequences.tokens), sequences.lengths
        scores = sequences.pad(self.score(sequences.tokens)).squeeze(2)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if lengths is None:
            weights = scores.softmax(1)
        else:
            present = within(lengths, scores.shape[1])
            # Minus infinity would make the softmax of an empty row NaN.
            weights = scores.where(present, torch.finfo(scores.dtype).min).softmax(1) * present
        return Pooled((weights[..., None].to(padded.dtype) * padded).sum(1), weights)


class Decoder(nn.Module):
    """One kind of visual feature, guided by the question and pooled to a vector."""

    def __init__(self, settings: JgrcanSettings, feature_width: int) -> None:
        super().__init__()
        self.project = Linear(feature_width, settings.width)
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.layers))
        self.pool = AttentionPool(settings)

    def forward(self, features: Sequences, words: Sequences, index: Tensor) -> Pooled:
        first, *rest = self.layers
        # Up to the first guided attention nothing depends on the question: a row is an image.
        visual = first(features.holding(self.project(features.tokens)), words, index)
        for layer in rest:
            visual = layer(visual, words)
        pooled: Pooled = self.pool(visual)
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
        words = Sequences.of(self.encoder(batch.tokens, batch.lengths), batch.lengths)
        for layer in self.layers:
            words = layer(words)
        pooled = {"words": self.pool(words)}
        if self.grid is not None:
            pooled["grid"] = self.grid(Sequences.of(batch.grid(), None), words, batch.index)
        if self.regions is not None:
            if batch.regions is None:
                raise InputError("this model reads regions, and the batch has none")
            regions = Sequences.of(batch.regions, batch.region_lengths)
            pooled["regions"] = self.regions(regions, words, batch.index)
        return pooled


def _region_width(sizes: Sizes) -> int:
    if sizes.region_width is None:
        raise InputError(
            "model.jgrcan.regions is true but no region features are made: "
            "set features.regions (to 'pyramid', say), or model.jgrcan.regions to false"
        )
    return sizes.region_width
