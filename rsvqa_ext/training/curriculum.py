"""Self-paced curriculum learning (Yuan et al. 2022, equations 10 to 13)."""

import math

import torch
from torch import Tensor, distributed, nn

from rsvqa_ext.errors import InputError


class Curriculum(nn.Module):
    """Decides how much each question counts in each epoch.

    For the first `warmup` epochs the easiest questions by `difficulty` have weight 1 and the rest
    0. After that all have weight 1, and the loss scales each by `1 - loss / age`::

        curriculum = Curriculum(Curriculum.difficulty(lengths, type_weights), warmup=15)
        for epoch in range(epochs):
            for rows in batches:
                loss, losses, _ = weighted_cross_entropy(
                    logits, target[rows], curriculum.weights[rows], age=curriculum.age
                )
                curriculum.observe(losses)
            curriculum.step()

    `weights` and `age` change in place, so a compiled or captured step sees their new values.
    """

    weights: Tensor
    age: Tensor
    epoch: Tensor
    extremes: Tensor  # (-min, max) of the epoch's losses, so that one maximum updates both

    def __init__(self, difficulty: Tensor, *, warmup: int = 15, threshold: float = 0.3) -> None:
        super().__init__()
        if warmup < 1:
            raise InputError(f"warmup must be at least 1 epoch, not {warmup}")
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold must lie between 0 and 1, not {threshold}")
        self.warmup = warmup
        above = difficulty.double() - difficulty.min()
        # The slack admits a question that lies on the threshold however its difficulty was rounded.
        admitted = above <= (threshold + 1e-6) * above.max()
        self.register_buffer("weights", admitted.float())
        self.register_buffer("age", self.weights.new_tensor(math.inf))
        self.register_buffer("epoch", self.weights.new_zeros((), dtype=torch.int64))
        self.register_buffer("extremes", self.weights.new_full((2,), -math.inf))

    @staticmethod
    def difficulty(lengths: Tensor, type_weights: Tensor | float = 1.0) -> Tensor:
        """Equation 13's ranking: each question's type weight times its share of the longest."""
        return type_weights * lengths / lengths.max()

    def observe(self, losses: Tensor) -> None:
        """Note a batch's unweighted losses, without waiting for the device."""
        if losses.numel():
            low, high = losses.detach().float().aminmax()
            self.extremes.clamp_(min=torch.stack([-low, high]))

    def step(self) -> None:
        """End an epoch. Under `torch.distributed`, every process must call this."""
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(self.extremes, distributed.ReduceOp.MAX)
        low, high = -float(self.extremes[0]), float(self.extremes[1])
        self.extremes.fill_(-math.inf)
        epoch = int(self.epoch.add_(1))
        if epoch >= self.warmup:
            pace = 0.5 + 0.1 * epoch / self.warmup  # equation 12
            self.weights.fill_(1)
            # Equation 11 would give equal losses a weight of 0 each, and training would stall.
            self.age.fill_(low + pace * (high - low) if high > low else math.inf)
