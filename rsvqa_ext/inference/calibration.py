"""The temperature that makes an answer's confidence the chance that it is right.

Validation notes each answer's confidence at every candidate temperature as it goes. Fitting then
needs no second pass through the model, and no (questions, answers) logits are kept.
"""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

TEMPERATURES = 2 ** (torch.arange(-24, 49, dtype=torch.float64) / 12)  # 1/4 to 16, 6% apart
SUREST = 30.0  # log-odds; a run that knows one answer would have infinite ones
WORKING_SIZE = 1 << 22  # elements


def log_odds(logits: Tensor, sigmoid: bool, temperatures: Tensor) -> Tensor:
    """Of each question's likeliest answer: (questions, temperatures)."""
    top, chosen = logits.max(1, keepdim=True)
    if sigmoid:
        return (top / temperatures).clamp(-SUREST, SUREST)
    others = (logits - top).scatter(1, chosen, -torch.inf)[:, None]
    parts = temperatures.split(max(1, WORKING_SIZE // logits.numel()))
    against = torch.cat([(others / part[:, None]).logsumexp(2) for part in parts], 1)
    return (-against).clamp(-SUREST, SUREST)


def log_loss(odds: Tensor, scores: Tensor) -> Tensor:
    """Of the confidence against the answers' scores, summed over questions: (temperatures,)."""
    target = scores.to(odds)[:, None].expand_as(odds)
    losses = binary_cross_entropy_with_logits(odds, target, reduction="none")
    return losses.sum(0, dtype=torch.float64)


def best_temperature(losses: Tensor) -> float:
    """A log-normal prior keeps it near 1 when there are only a few questions to go by."""
    return round(float(TEMPERATURES[(losses + TEMPERATURES.log() ** 2 / 2).argmin()]), 4)
