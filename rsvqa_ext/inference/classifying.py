"""A model's answers to many questions."""

import math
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
def probabilities(model: nn.Module, batch: Batch, manifest: Manifest) -> Tensor:
    """(questions, answers). In float32, so that no answer depends on the machine or the batch."""
    logits: Tensor = model(batch).float()
    return logits.sigmoid() if manifest.sigmoid else logits.softmax(1)


def classify(
    model: nn.Module, manifest: Manifest, feed: Feed, rows: Rows, advance: Advance | None = None
) -> Choices:
    """The answers to `rows`, in their order. Each image's questions go through together."""
    order = np.argsort(feed.image[rows], kind="stable")
    classes = torch.empty(len(rows), dtype=torch.int64, device=feed.device)
    confidence = torch.empty(len(rows), device=feed.device)
    size = pass_size(manifest)
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        batch = feed.batch(rows[order[part]], torch.float32)
        confidence[part], classes[part] = probabilities(model, batch, manifest).max(1)
        if advance is not None:
            advance(start + len(batch.index), len(rows))
    back = np.argsort(order)
    return Choices(classes.cpu().numpy()[back], confidence.cpu().numpy()[back])
