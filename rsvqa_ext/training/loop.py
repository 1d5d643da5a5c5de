"""Epoch after epoch: train, validate, save, report."""

import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from rsvqa_ext.errors import InputError
from rsvqa_ext.inference import calibration, scores
from rsvqa_ext.inference.classifying import passes
from rsvqa_ext.inference.feed import Feed
from rsvqa_ext.inference.progress import Advance, Reporter
from rsvqa_ext.runs import Epoch, Manifest, Recipe, Run, State, best_epoch
from rsvqa_ext.training.learner import Learner


def train_to_end(
    run: Run,
    manifest: Manifest,
    learner: Learner,
    val: Feed | None,
    done: Sequence[Epoch],
    reporter: Reporter,
) -> list[Epoch]:
    """Go on from the epochs that are `done` to the last one, or until patience runs out."""
    recipe, epochs = manifest.recipe, list(done)
    reporter.say(_opening(manifest, learner, val))
    if val is None:
        reporter.note(
            "no split is held out for validation, so the last epoch's weights are kept, "
            "and their confidence is not calibrated"
        )
    if done:
        reporter.say(f"Resuming after epoch {len(done)}")
    start = time.perf_counter()
    with reporter.bar("Training") as advance:
        while len(epochs) < recipe.epochs and not _out_of_patience(epochs, recipe):
            epoch = _train(learner, len(epochs), advance)
            epochs.append(epoch if val is None else _validated(epoch, manifest, learner, val))
            learner.processes.once(partial(run.save, State(epochs, learner.state())))
            pace = (time.perf_counter() - start) / (len(epochs) - len(done))
            reporter.say(_line(epochs, recipe, pace * (recipe.epochs - len(epochs))))
    if len(epochs) < recipe.epochs:
        reporter.say(f"Stopped early: no better validation score in {recipe.patience} epoch(s)")
    return epochs


def _out_of_patience(epochs: list[Epoch], recipe: Recipe) -> bool:
    """The prior's epochs do not count: they leave most questions out."""
    if not epochs or recipe.patience is None:
        return False
    since = max(best_epoch(epochs).epoch, recipe.warmup if recipe.curriculum.enabled else 0)
    return len(epochs) - since >= recipe.patience


def _train(learner: Learner, number: int, advance: Advance) -> Epoch:
    start = time.perf_counter()
    losses, weights, age = learner.train_epoch(number, advance)
    seconds = time.perf_counter() - start
    largest = torch.nn.utils.get_total_norm(learner.optimiser.parameters.values(), torch.inf)
    if not (np.isfinite(losses).all() and largest.isfinite()):
        kept = f"the run keeps its state after epoch {number}, so --resume it"
        raise InputError(
            f"the loss stopped being finite in epoch {number + 1}; "
            f"{kept if number else 'train again'} with a lower learning_rate, with clip_norm, "
            "or with precision=float32"
        )
    types = learner.feed.questions.types
    return Epoch(
        epoch=number + 1,
        loss=float(losses.mean()),
        weighted_loss=float((losses * weights).mean()),
        learning_rate=learner.optimiser.rate,
        questions_per_second=len(losses) / seconds,
        seconds=seconds,
        age=age,
        admitted=scores.mean_by_type(np.sign(weights), types),
        mean_weight=scores.mean_by_type(weights, types),
    )


def _validated(epoch: Epoch, manifest: Manifest, learner: Learner, val: Feed) -> Epoch:
    processes = learner.processes
    rows = np.array_split(np.argsort(val.image, kind="stable"), processes.count)[processes.rank]
    temperatures = calibration.TEMPERATURES.float().to(val.device)
    chosen = torch.empty(len(rows), dtype=torch.int64, device=val.device)
    odds = torch.empty(len(rows), len(temperatures), device=val.device)
    for part, logits in passes(learner.model.eval(), manifest, val, rows):
        chosen[part] = logits.argmax(1)
        odds[part] = calibration.log_odds(logits, manifest.sigmoid, temperatures)
    classes = np.zeros(len(val), np.int64)
    classes[rows] = chosen.cpu().numpy()
    everyone = processes.sum(torch.from_numpy(classes)).numpy()
    right = manifest.task.score(val.questions, manifest.answers, everyone)
    accuracy = scores.accuracy(right, val.questions.types)
    losses = processes.sum(calibration.log_loss(odds.cpu(), torch.from_numpy(right[rows])))
    return replace(
        epoch,
        val_accuracy=accuracy.overall_accuracy,
        val_average_accuracy=accuracy.average_accuracy,
        val_by_type=accuracy.by_type,
        temperature=calibration.best_temperature(losses),
    )


def _opening(manifest: Manifest, learner: Learner, val: Feed | None) -> str:
    data, processes, views = manifest.data, learner.processes, learner.feed.cache.views
    size = sum(parameter.numel() for parameter in learner.optimiser.parameters.values())
    return (
        f"Training {size:,} parameters on {data.questions:,} questions about {data.images:,} "
        f"images ({data.name}), with {len(manifest.answers):,} answers"
        + (f", {views} views of each image" if views > 1 else "")
        + ("" if val is None else f" and {len(val):,} validation questions")
        + f"; batches of {learner.batch_size}, {processes.device}, "
        + str(learner.dtype).removeprefix("torch.")
        + (f", {processes.count} processes" if processes.count > 1 else "")
    )


def _line(epochs: list[Epoch], recipe: Recipe, seconds_left: float) -> str:
    last = epochs[-1]
    parts = [
        f"epoch {last.epoch:>{len(str(recipe.epochs))}}/{recipe.epochs}",
        f"loss {last.loss:.4f}",
    ]
    if last.val_accuracy is not None:
        parts.append(f"val {last.val_accuracy:5.2f}%{'*' if best_epoch(epochs) is last else ' '}")
    parts.append(f"{last.questions_per_second:,.0f} questions/s")
    return "  ".join([*parts, f"{timedelta(seconds=round(seconds_left))} left"])
