"""The training questions' targets, kept on the device, and the loss against them."""

import torch
from torch import Tensor

from rsvqa_ext import ops
from rsvqa_ext.data import Questions, SoftTargets
from rsvqa_ext.errors import InputError
from rsvqa_ext.runs import Manifest


class Loss:
    """Cross-entropy, or with a sigmoid for each answer its binary form."""

    def __init__(self, manifest: Manifest, questions: Questions, device: torch.device) -> None:
        self.answers = len(manifest.answers)
        targets = manifest.task.targets(questions, manifest.answers)
        self.scores: Tensor | None = None  # beside `classes`: sparse rows of soft targets
        if isinstance(targets, SoftTargets):
            self.classes = torch.from_numpy(targets.classes).to(device, torch.int64)
            self.scores = torch.from_numpy(targets.scores).to(device)
        else:
            self.classes = torch.from_numpy(targets).to(device)
            if manifest.sigmoid:
                self.classes = self.classes[:, None]
                self.scores = torch.ones(self.classes.shape, device=device)

    def __call__(
        self, logits: Tensor, rows: Tensor, weight: Tensor, age: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The op's (loss, losses, weights) for the questions at `rows`."""
        shape = (len(rows), self.answers)
        if logits.shape != shape:
            raise InputError(
                f"the model returned shape {tuple(logits.shape)}; it must return logits of shape "
                f"(questions, sizes.answers), here {shape}"
            )
        if self.scores is None:
            return ops.weighted_cross_entropy(logits, self.classes[rows], weight, age=age)
        target = self.scores.new_zeros(shape).scatter_add_(1, self.classes[rows], self.scores[rows])
        return ops.weighted_binary_cross_entropy(logits, target, weight, age=age)
