"""What is recorded about each epoch: one line of `metrics.jsonl`."""

from collections.abc import Sequence

import msgspec


class Epoch(msgspec.Struct, frozen=True, kw_only=True):
    """Dictionaries are by question type. Accuracies are in percent, shares from 0 to 1."""

    epoch: int  # the first is 1
    loss: float  # the mean over the training questions, unweighted
    weighted_loss: float
    learning_rate: float  # of the last update
    questions_per_second: float
    seconds: float  # of training, without validation and saving
    age: float | None  # None while no self-paced weights apply
    admitted: dict[str, float]  # the share of questions with a weight above zero
    mean_weight: dict[str, float]
    val_accuracy: float | None = None
    val_average_accuracy: float | None = None
    val_by_type: dict[str, float] = {}
    temperature: float | None = None  # that calibrates this epoch's confidence on validation data


def best_epoch(epochs: Sequence[Epoch]) -> Epoch:
    """The first with the highest validation accuracy; without validation, the last."""
    if epochs[-1].val_accuracy is None:
        return epochs[-1]
    return max(epochs, key=lambda epoch: epoch.val_accuracy or 0)
