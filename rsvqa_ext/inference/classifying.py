"""A model's answers to many questions."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rsvqa_ext.inference.feed import Feed, Rows
from rsvqa_ext.inference.progress import Advance
from rsvqa_ext.models import Batch
from rsvqa_ext.runs import Manifest


class Choices(NamedTuple):
    """For each question, its answer's position in the run's answers, and its probability."""

    classes: NDArray[np.int64]
    confidence: NDArray[np.float32]


def pass_size(manifest: Manifest) -> int:
    """Questions to answer at once. That takes less memory than training on as many did."""
    return math.ceil(manifest.recipe.batch_size / manifest.recipe.accumulation)


@torch.no_grad()
def logits_of(model: nn.Module, batch: Batch) -> Tensor:
    """(questions, answers). In float32, so that no answer depends on the machine or the batch."""
    logits: Tensor = model(batch).float()
    return logits


def probabilities(logits: Tensor, manifest: Manifest, temperature: float | None) -> Tensor:
    """Calibrated, if the run has a temperature."""
    scaled = logits / (temperature or 1)
    return scaled.sigmoid() if manifest.sigmoid else scaled.softmax(1)


def choose(logits: Tensor, manifest: Manifest, temperature: float | None) -> tuple[Tensor, Tensor]:
    """Classes and confidence. The logits decide, since probabilities can round to a tie."""
    return logits.argmax(1), probabilities(logits, manifest, temperature).amax(1)


def passes(
    model: nn.Module, manifest: Manifest, feed: Feed, rows: Rows
) -> Iterator[tuple[slice, Tensor]]:
    """Each part of `rows` in turn, with its logits."""
    size = pass_size(manifest)
    for start in range(0, len(rows), size):
        part = slice(start, min(start + size, len(rows)))
        yield part, logits_of(model, feed.batch(rows[part], torch.float32))


def classify(
    model: nn.Module, manifest: Manifest, temperature: float | None, feed: Feed, advance: Advance
) -> Choices:
    """The answers to the feed's questions. Each image's questions go through together."""
    order = np.argsort(feed.image, kind="stable")
    classes = torch.empty(len(feed), dtype=torch.int64, device=feed.device)
    confidence = torch.empty(len(feed), device=feed.device)
    for part, logits in passes(model, manifest, feed, order):
        classes[part], confidence[part] = choose(logits, manifest, temperature)
        advance(part.stop, len(feed))
    back = np.argsort(order)
    return Choices(classes.cpu().numpy()[back], confidence.cpu().numpy()[back])
