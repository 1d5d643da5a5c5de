"""Setting a run up: its data, features, model and folder."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rsvqa_ext.data import open_data
from rsvqa_ext.features import Extractor, load_pretrained
from rsvqa_ext.inference.devices import choose_device
from rsvqa_ext.inference.feed import Feed, cache_features
from rsvqa_ext.inference.progress import Reporter
from rsvqa_ext.models import ModelFactory
from rsvqa_ext.runs import Epoch, Manifest, Recipe, Run, State, load_recipe
from rsvqa_ext.training.learner import Learner, check_learner
from rsvqa_ext.training.loop import train_to_end
from rsvqa_ext.training.preparing import Material, describe, recipe_for
from rsvqa_ext.training.processes import Processes, join
from rsvqa_ext.training.resuming import check_epochs, continued_manifest, continued_recipe
from rsvqa_ext.training.transfer import inherited_images, start_from


class Trainer:
    """Trains a recipe on a data set's folder, a table, or with no `data` on generated scenes.

    `settings` go on top of the recipe, by dotted key. `model` builds the user's own module from
    `Sizes`. With `resume`, the run in `out` goes on, and `data` and `recipe` default to its own.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        out: str | os.PathLike[str],
        recipe: str | Path | Recipe | None = None,
        settings: Mapping[str, Any] | None = None,
        model: ModelFactory | None = None,
        device: str | torch.device | None = None,
        resume: bool = False,
        quiet: bool = False,
    ) -> None:
        self.run = Run(out)
        self.device = choose_device(device)
        self._data, self._recipe, self._settings = data, recipe, settings
        self._factory, self._resume, self._quiet = model, resume, quiet

    def fit(self) -> list[Epoch]:
        """Train to the end, and return the record of every epoch."""
        with join(self.device) as processes, ExitStack() as held, torch.enable_grad():
            # Training seeds torch's generators. The caller gets them back as they were.
            gpus = [processes.device] if processes.device.type == "cuda" else []
            held.enter_context(torch.random.fork_rng(gpus))
            reporter = Reporter(self._quiet or not processes.writes)
            stored, state = processes.once(lambda: self._open(held))
            if self._resume and stored is None:
                reporter.note(f"{self.run.path} holds no run to resume, so a new one starts")
            material, manifest, extractor = self._prepare(stored, processes.device, reporter)
            done = [] if state is None else state.epochs
            check_epochs(self.run, manifest.recipe, len(done))
            check_learner(manifest, processes)
            inherited = set() if stored else inherited_images(manifest.recipe)
            model = self._model(manifest, state, extractor).to(processes.device)
            train, *others = _feeds(manifest, material, extractor, processes, reporter)
            val = others[0] if others else None
            del extractor  # with its backbone
            learner = Learner(model, manifest, train, processes)
            if state is not None:
                learner.restore(state.parts)

            def begin() -> None:
                if stored is None:
                    held.enter_context(self.run.locked())
                    self.run.create(manifest, [*inherited, *material.images])
                elif manifest != stored:
                    self.run.write_manifest(manifest)
                if state is not None:
                    self.run.publish(state)
                    self.run.weights()  # Damage is reported now, and not after hours of training.

            processes.once(begin)
            try:
                return train_to_end(self.run, manifest, learner, val, done, reporter)
            except Exception:
                if stored is None and processes.writes:
                    self.run.discard_untrained(manifest)
                raise

    def _open(self, held: ExitStack) -> tuple[Manifest | None, State | None]:
        """What is stored. A new run's folder is not touched until training can start."""
        if not (self._resume and self.run.exists()):
            self.run.check_vacant()
            return None, None
        held.enter_context(self.run.locked())
        return self.run.manifest(), self.run.state()

    def _prepare(
        self, stored: Manifest | None, device: torch.device, reporter: Reporter
    ) -> tuple[Material, Manifest, Extractor]:
        data = stored.data.path if stored and self._data is None else self._data
        if stored and self._recipe is None:
            recipe = load_recipe(stored.recipe, self._settings)
        else:
            recipe = recipe_for(data, self._recipe, self._settings)
        if stored:
            recipe = continued_recipe(self.run, stored.recipe, recipe)
        material = Material.read(open_data(data, recipe), recipe)
        reporter.note(*material.dataset.notes)
        if stored is None:
            return material, *describe(material, recipe, self._factory, device, reporter)
        manifest = continued_manifest(self.run, stored, recipe, material)
        return material, manifest, Extractor(stored.features, device, self.run.checkpoint(stored))

    def _model(self, manifest: Manifest, state: State | None, extractor: Extractor) -> nn.Module:
        recipe = manifest.recipe
        torch.manual_seed(recipe.seed)
        model = manifest.new_model(self._factory)
        if state is not None:
            self.run.restore(model, state.parts["model"])
            return model
        load_pretrained(model, recipe.model.question, manifest.vocabulary)
        if recipe.start_from is not None:
            start_from(Run(recipe.start_from), model, manifest, extractor)
        return model


def _feeds(
    manifest: Manifest,
    material: Material,
    extractor: Extractor,
    processes: Processes,
    reporter: Reporter,
) -> list[Feed]:
    recipe, feeds = manifest.recipe, []
    for questions in material.parts:
        views = material.views(recipe) if questions is material.train else 1
        cache = cache_features(extractor, questions, recipe.pixels, reporter, views)
        feeds.append(feed := Feed(manifest, questions, cache, processes.device))
        if feed.fits_device():
            feed.hold()
    return feeds
