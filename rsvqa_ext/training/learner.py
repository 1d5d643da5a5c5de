"""A model with its optimiser and curriculum, and one epoch of their training.

Nothing in a pass reads a value back from the device. What the epoch's record needs is gathered in
one tensor, and read once at the end.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from rsvqa_ext.data.views import names_direction
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.devices import send
from rsvqa_ext.inference.feed import Feed
from rsvqa_ext.inference.progress import Advance
from rsvqa_ext.inference.scores import Scores
from rsvqa_ext.models import Batch, EasyToHard
from rsvqa_ext.runs import Manifest
from rsvqa_ext.training.batches import Share, batch_shape, draw_views, plan_epoch, share_out
from rsvqa_ext.training.curriculum import Curriculum
from rsvqa_ext.training.graphs import Replayed, Tensors
from rsvqa_ext.training.loss import Loss
from rsvqa_ext.training.optimiser import Optimiser, compute_dtype
from rsvqa_ext.training.processes import Processes


class Outcome(NamedTuple):
    """An epoch's unweighted loss and weight for each training question, over all processes.

    Where the model has several opinions, these are their means.
    """

    losses: Scores
    weights: Scores
    age: float | None


class Learner:
    """Everything that changes in training. Every process has one, and they stay equal."""

    def __init__(
        self, model: nn.Module, manifest: Manifest, feed: Feed, processes: Processes
    ) -> None:
        self.model, self.feed, self.processes = model, feed, processes
        self.recipe = recipe = manifest.recipe
        self.dtype = compute_dtype(recipe, processes.device)
        self.optimiser = Optimiser(model, recipe, self.dtype, processes.device)
        self.loss = Loss(manifest, feed.questions, processes.device)
        self.curriculum = _curriculum(manifest, feed)
        self.batch_size, self._per_image = batch_shape(recipe, len(feed))
        self._views = np.zeros_like(feed.image)  # each question's, in this epoch
        self._turns = ~names_direction(feed.questions) if feed.cache.views > 1 else None
        self._forward = model
        # Each of a model's opinions has its own loss, and by that its own weights.
        counts = type(model).forward is EasyToHard.forward and model.counter is not None
        self._opinions = 2 if counts else 1
        if processes.count > 1:
            unsure = manifest.own_model is not None
            self._forward = DistributedDataParallel(model, find_unused_parameters=unsure)
        self._pass: Callable[[Tensors], Tensor] = self._backward
        # With `padded_to`, every pass has that many questions; the extra ones have weight zero.
        self.padded_to: int | None = None
        if recipe.cuda_graph:
            self.padded_to = math.ceil(self.batch_size / recipe.accumulation)
            if processes.device.type == "cuda":
                self._pass = Replayed(self._backward, self.optimiser.parameters.values())

    def state(self) -> dict[str, Tensors]:
        parts = {"model": self.model.state_dict(), **self.optimiser.state()}
        return parts | ({"curriculum": self.curriculum.state_dict()} if self.curriculum else {})

    def restore(self, parts: Mapping[str, Tensors]) -> None:
        """All of `state` but the model."""
        self.optimiser.restore(parts)
        if self.curriculum:
            self.curriculum.load_state_dict(parts["curriculum"])

    def train_epoch(self, epoch: int, advance: Advance) -> Outcome:
        """`epoch` counts from 0. It decides all randomness, so a resumed run needs no more."""
        recipe, processes = self.recipe, self.processes
        order = np.random.default_rng([recipe.seed, epoch])
        updates = plan_epoch(self.feed.image, self.batch_size, self._per_image, order)
        torch.manual_seed(int(order.integers(2**31)) + processes.rank)
        if self._turns is not None:
            drawn = draw_views(self.feed.image, updates, self.feed.cache.views, order)
            self._views = drawn * self._turns
        shares = share_out(updates, recipe.accumulation, processes.rank, processes.count)
        rows = np.concatenate([share.rows for share in shares])
        record = torch.empty(2, self._opinions, len(rows), device=processes.device)
        self._forward.train()
        done, step = 0, epoch * len(updates)
        for share in shares:
            record[..., done : done + len(share.rows)] = self.accumulate(share)
            done += len(share.rows)
            if share.last:
                self.optimiser.step(step, recipe.epochs * len(updates))
                step += 1
                advance(step, recipe.epochs * len(updates))
        everyone = torch.zeros(2, len(self.feed))
        everyone[:, rows] = record.mean(1).cpu()
        losses, weights = processes.sum(everyone).double().numpy()
        age = float(self.curriculum.age) if self.curriculum else math.inf
        if self.curriculum:
            self.curriculum.observe(record[0])
            self.curriculum.step()
        return Outcome(losses, weights, age if age < math.inf else None)

    def accumulate(self, share: Share) -> Tensor:
        """Add a pass's part of the update's gradient.

        Returns its losses and weights: (2, opinions, questions).
        """
        real = len(share.rows)
        # A process with no question still takes part in averaging the gradients.
        rows = np.resize(share.rows, self.padded_to or max(real, 1))
        padded = self.padded_to is not None
        batch = self.feed.batch(rows, self.dtype, views=self._views[rows], few_shapes=padded)
        inputs = {name: tensor for name, tensor in vars(batch).items() if tensor is not None}
        counts = np.array([real, share.total])
        inputs["rows"], inputs["counts"] = send(self.processes.device, rows, counts)
        local = not share.last and self.processes.count > 1
        with self._forward.no_sync() if local else nullcontext():  # type: ignore[operator]
            return self._pass(inputs)[..., :real]

    def _backward(self, inputs: Tensors) -> Tensor:
        batch = dict(inputs)
        rows, (real, total) = batch.pop("rows"), batch.pop("counts")
        weight = (torch.arange(len(rows), device=rows.device) < real).float()
        age = None
        if self.curriculum:
            weight, age = weight * self.curriculum.weights[rows], self.curriculum.age
        with self._autocast():
            logits = self._logits(Batch(**batch))
        times = self._opinions
        loss, losses, weights = self.loss(logits, rows.repeat(times), weight.repeat(times), age)
        # From the mean over this pass to its part of the mean over the update, however that is
        # cut up or padded. DistributedDataParallel divides by the number of processes.
        self.optimiser.backward(loss * (len(rows) * self.processes.count / total))
        return torch.stack([losses, weights]).view(2, times, -1)

    def _logits(self, batch: Batch) -> Tensor:
        """One opinion's rows after another's."""
        apart = self._opinions > 1
        logits: Tensor = self._forward(batch, apart=True) if apart else self._forward(batch)
        return logits.flatten(0, 1) if apart else logits

    def _autocast(self) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        # A graph would replay stale casts if autocast kept them.
        keep_casts = not self.recipe.cuda_graph
        return torch.autocast(self.processes.device.type, self.dtype, cache_enabled=keep_casts)


def check_learner(manifest: Manifest, processes: Processes) -> None:
    """Refuses settings that cannot be trained with, before features are extracted for them."""
    recipe = manifest.recipe
    compute_dtype(recipe, processes.device)
    if recipe.cuda_graph and processes.count > 1:
        raise InputError("cuda_graph works in one process only; set it to false under torchrun")
    if manifest.task.soft and recipe.loss == "cross_entropy":
        raise InputError(f"{manifest.data.name} has soft targets; set loss to auto")


def _curriculum(manifest: Manifest, feed: Feed) -> Curriculum | None:
    settings = manifest.recipe.curriculum
    if not settings.enabled:
        return None
    type_weights = torch.from_numpy(manifest.task.weights(feed.questions))
    difficulty = Curriculum.difficulty(torch.from_numpy(feed.lengths), type_weights)
    warmup = manifest.recipe.warmup
    return Curriculum(difficulty, warmup=warmup, threshold=settings.threshold).to(feed.device)
