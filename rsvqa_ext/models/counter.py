"""A second opinion that answers by counting what the question names.

"How many roads", "is there a road" and "more roads than lakes" all rest on one number. A classifier
learns that number three times over; here it is learned once. Nothing is parsed: which words name a
thing, and what the other words do with its count, are learned from the answers alone.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsvqa_ext.models.batch import Batch, Sizes
from rsvqa_ext.models.embedding import within
from rsvqa_ext.models.linear import Linear

WIDTH = 128  # of a word and of a phrase
DETECTORS = 32  # kinds of thing that a cell is scored for
OPERATIONS = 32
EDGES = 8  # of the soft bins of a log count
REACH = 3.0  # of the outermost edge
LARGEST_AMOUNT = 1e4  # stands for a bin that has no upper end
# Adam moves every weight alike, so these set how fast each part learns. The image goes slowest:
# a few dozen pictures are soon learned by heart.
WORD_GAIN = 0.3
IMAGE_GAIN = 0.1 / math.sqrt(DETECTORS)


class Counter(nn.Module):
    """Cuts a question into two phrases, counts each over the map, and answers from the counts."""

    edges: Tensor

    def __init__(self, sizes: Sizes, *, image: bool = True) -> None:
        super().__init__()
        self.words = nn.Embedding(sizes.words, WIDTH)
        self.cut = nn.Linear(WIDTH, 1, bias=False)
        self.phrase = nn.Sequential(Linear(WIDTH, WIDTH), nn.GELU())
        self.usual = nn.Linear(WIDTH, 1)
        self.density = Density(sizes.map_shape[0]) if image else None
        self.operations = Linear(WIDTH, OPERATIONS)
        self.answer = Linear(OPERATIONS * (3 * EDGES + 1), sizes.answers, bias=False)
        self.register_buffer("edges", torch.linspace(-REACH, REACH, EDGES), persistent=False)
        self.order = Order(sizes)

    def forward(self, batch: Batch) -> Tensor:
        real = within(batch.lengths, batch.tokens.shape[1])[..., None]
        words = WORD_GAIN * self.words(batch.tokens) * real  # (questions, positions, width)
        second = self.cut(words).masked_fill(~real, -math.inf).softmax(1).cumsum(1)
        phrases = self.phrase(torch.cat([1 - second, second], dim=2).mT @ words)
        counts = self.usual(phrases).squeeze(2)  # (questions, 2), as logarithms
        if self.density is not None:
            counts = counts + self.density(batch, phrases)
        amounts = torch.cat([counts, counts.diff()], dim=1)  # and their ratio
        bins = F.pad(torch.tanh(amounts[..., None] - self.edges).flatten(1), (0, 1), value=1)
        operations = torch.tanh(self.operations(words.sum(1)))
        logits = self.answer((operations[:, :, None] * bins[:, None]).flatten(1))
        # An ordinal model: a larger count favours larger amounts. It also settles which way the
        # counts run, where a density that had learned to count absence would fit worse.
        ordered: Tensor = logits + counts[:, 1:] * self.order()
        return ordered


class Density(nn.Module):
    """How much more of a phrase an image holds than usual: the log of its cells' mean density."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.detect = Linear(channels, DETECTORS, bias=False)
        self.select = Linear(WIDTH, DETECTORS)

    def forward(self, batch: Batch, phrases: Tensor) -> Tensor:
        """`phrases` (questions, 2, width) gives (questions, 2)."""
        cells = batch.grid()  # Backbones differ in scale a hundredfold.
        found = IMAGE_GAIN * self.detect(F.layer_norm(cells, cells.shape[2:]))
        log_density: Tensor = self.select(phrases) @ found.index_select(0, batch.index).mT
        return log_density.logsumexp(2) - math.log(cells.shape[1])


class Order(nn.Module):
    """The logs of the answers' amounts, spread from -2 to 2, and 0 for any other answer."""

    logs: Tensor
    ends: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        amounts = sizes.amounts or (None,) * sizes.answers
        logs = [math.nan if a is None else math.log1p(min(a, LARGEST_AMOUNT)) for a in amounts]
        known = [log for log in logs if not math.isnan(log)] or [0.0]
        self.register_buffer("logs", torch.tensor(logs), persistent=False)
        # Saved with the weights, so that a run which adds answers leaves the old ones in place.
        self.register_buffer("ends", torch.tensor([min(known), max(known)]))

    def forward(self) -> Tensor:
        low, high = self.ends.unbind()
        return (4 * (self.logs - low) / (high - low) - 2).nan_to_num(0, 0, 0).clamp(-4, 4)
