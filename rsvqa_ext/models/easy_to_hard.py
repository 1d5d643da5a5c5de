"""Easy-to-Hard (Yuan et al. 2022), and with fewer parts the baseline of Lobry et al. (2020).

Maps are held as (images, locations, channels), where a 1x1 convolution is an `nn.Linear`.
"""

import torch
from torch import Tensor, nn

from rsvqa_ext.models.batch import Batch, Sizes
from rsvqa_ext.models.cga import GlobalAttention
from rsvqa_ext.models.counter import Counter
from rsvqa_ext.models.cst import SpatialTransformer
from rsvqa_ext.models.dropout import Dropout
from rsvqa_ext.models.embedding import Embedding
from rsvqa_ext.models.explanation import Explanation
from rsvqa_ext.models.gru import GruEncoder
from rsvqa_ext.models.linear import Linear
from rsvqa_ext.models.readout import READOUTS
from rsvqa_ext.models.settings import EasyToHardSettings


class PlainVision(nn.Module):
    """The baseline's visual vector, which does not depend on the question."""

    def __init__(self, settings: EasyToHardSettings, sizes: Sizes) -> None:
        super().__init__()
        channels, height, width = sizes.map_shape
        self.reduce = Linear(channels, settings.channels)
        self.readout = READOUTS[settings.readout](settings.channels, height * width)
        self.output = Linear(self.readout.width, settings.fusion)

    def forward(self, batch: Batch, question: Tensor) -> Tensor:
        features = self.reduce(batch.grid())
        visual: Tensor = self.output(self.readout.collapse(self.readout.project(features)))
        return visual.index_select(0, batch.index)


class MultiLevelVision(nn.Module):
    """The visual vector from CGA, CST or both, which share their keys and guide (section III-A)."""

    def __init__(self, settings: EasyToHardSettings, sizes: Sizes) -> None:
        super().__init__()
        backbone_channels, height, width = sizes.map_shape
        channels, readout, gain = settings.channels, READOUTS[settings.readout], settings.mixed_gain
        self.reduce = Linear(backbone_channels, channels)
        self.key = Linear(channels, channels)
        self.key_norm = _norm(channels, settings.key_norm)
        self.guide = Linear(settings.gru, channels)
        self.cga: GlobalAttention | None = None
        self.cst: SpatialTransformer | None = None
        if settings.cga:
            self.cga = GlobalAttention(channels, readout(channels, height * width), gain)
        if settings.cst:
            self.cst = SpatialTransformer(
                (channels, height, width), settings.crops, readout(channels, height * width), gain
            )
        self.output = Linear(sum(level.width for level in self._levels()), settings.fusion)

    def forward(self, batch: Batch, question: Tensor) -> Tensor:
        features = self.reduce(batch.grid())  # (images, locations, channels)
        keys, guide = self._keys(features), self.guide(question)
        levels = [level(features, keys, guide, batch.index) for level in self._levels()]
        visual: Tensor = self.output(torch.cat(levels, dim=1))
        return visual

    def explain(self, batch: Batch, question: Tensor) -> Explanation:
        guided = self._keys(self.reduce(batch.grid())), self.guide(question), batch.index
        return Explanation(
            grid=self.cga.weights(*guided).unflatten(1, batch.maps.shape[2:]) if self.cga else None,
            crops=self.cst.boxes(*guided) if self.cst else None,
        )

    def _keys(self, features: Tensor) -> Tensor:
        keys: Tensor = self.key_norm(self.key(features))
        return keys

    def _levels(self) -> list[GlobalAttention | SpatialTransformer]:
        return [level for level in (self.cga, self.cst) if level is not None]


class EasyToHard(nn.Module):
    """Fuses a visual and a question vector by their product, and classifies it (figure 2)."""

    def __init__(self, settings: EasyToHardSettings, sizes: Sizes, embedding: Embedding) -> None:
        super().__init__()
        self.encoder = GruEncoder(embedding, settings.gru)
        self.language = Linear(settings.gru, settings.fusion)
        vision = MultiLevelVision if settings.cga or settings.cst else PlainVision
        self.vision = vision(settings, sizes) if settings.image else None
        # Without it, a high learning rate drives the visual vector so far into the flat ends of
        # tanh that every image looks the same, for good. It has no weights that could do likewise.
        self.norm = _norm(settings.fusion, settings.visual_norm)
        self.hidden = nn.Sequential(
            Dropout(settings.dropout),
            Linear(settings.fusion, settings.hidden),
            nn.Tanh(),
            Dropout(settings.dropout),
        )
        self.answer = Linear(settings.hidden, sizes.answers)
        self.counter = Counter(sizes, image=settings.image) if settings.counter else None

    def forward(self, batch: Batch, *, apart: bool = False) -> Tensor:
        """Logits (questions, answers): the mean of the classifier's and the counter's.

        `apart` keeps them as (opinions, questions, answers), for a loss each. Trained on their
        mean, each would lean on the other, and their mistakes would no longer cancel.
        """
        counted = [] if self.counter is None else [self.counter(batch)]
        opinions = torch.stack([self._classify(batch), *counted])
        return opinions if apart else opinions.mean(0)

    def _classify(self, batch: Batch) -> Tensor:
        question = self.encoder(batch.tokens, batch.lengths)
        fused = torch.tanh(self.language(question))
        if self.vision is not None:
            fused = fused * torch.tanh(self.norm(self.vision(batch, question)))
        logits: Tensor = self.answer(self.hidden(fused))  # (questions, answers)
        return logits

    @torch.no_grad()
    def explain(self, batch: Batch) -> Explanation:
        """CGA's attention and CST's crops."""
        if not isinstance(self.vision, MultiLevelVision):
            return Explanation()
        return self.vision.explain(batch, self.encoder(batch.tokens, batch.lengths))


def _norm(width: int, enabled: bool) -> nn.Module:
    return nn.LayerNorm(width, elementwise_affine=False) if enabled else nn.Identity()
