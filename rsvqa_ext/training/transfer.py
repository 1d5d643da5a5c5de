"""Starting from another run's weights."""

import torch
from torch import nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor
from rsvqa_ext.runs import Manifest, Recipe, Run
from rsvqa_ext.runs.loading import settings_in_force


def inherited_images(recipe: Recipe) -> set[str]:
    """The digests of the images that the recipe's first weights have already seen."""
    return set() if recipe.start_from is None else Run(recipe.start_from).seen_images()


@torch.no_grad()
def start_from(run: Run, model: nn.Module, manifest: Manifest, extractor: Extractor) -> None:
    """Copy `run`'s best weights into `model`. Rows for new words and answers stay fresh."""
    earlier, weights, own = run.manifest(), run.weights(), model.state_dict()
    advice = "train with that run's recipe and model settings"
    if not extractor.has_weights(earlier.features.weights):
        raise InputError(
            f"start_from: {run.path} learned the features of other backbone weights "
            f"({earlier.features.checkpoint or earlier.features.backbone}); {advice}"
        )
    theirs, ours = (settings_in_force(one.recipe) for one in (earlier, manifest))
    for key in ("model.easy2hard.key_norm", "model.easy2hard.mixed_gain"):  # no weight shows these
        if key in theirs.keys() & ours.keys() and theirs[key] != ours[key]:
            raise InputError(f"start_from: {run.path} has {key} = {theirs[key]!r}; {advice}")
    if odd := sorted(weights.keys() ^ own.keys()):
        raise InputError(f"start_from: only one of the two models has '{odd[0]}'; {advice}")
    before, after = earlier.sizes, manifest.sizes
    growths = {(before.words, after.words), (before.answers, after.answers)}
    for name, old in weights.items():
        new = own[name]
        if old.shape == new.shape:
            new.copy_(old)
        elif old.shape[1:] == new.shape[1:] and (*old.shape[:1], *new.shape[:1]) in growths:
            new[: len(old)] = old
        else:
            raise InputError(
                f"start_from: '{name}' has shape {tuple(old.shape)} in {run.path} and "
                f"{tuple(new.shape)} here; {advice}"
            )
