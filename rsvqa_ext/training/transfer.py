"""Starting from another run's weights."""

import torch
from torch import nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.runs import Manifest, Recipe, Run


def inherited_images(recipe: Recipe) -> set[str]:
    """The digests of the images that the recipe's first weights have already seen."""
    return set() if recipe.start_from is None else Run(recipe.start_from).seen_images()


@torch.no_grad()
def start_from(run: Run, model: nn.Module, manifest: Manifest) -> None:
    """Copy `run`'s best weights into `model`. Rows for new words and answers stay fresh."""
    earlier, weights, own = run.manifest(), run.weights(), model.state_dict()
    advice = "train with that run's recipe and model settings"
    if earlier.features.weights != manifest.features.weights:
        raise InputError(
            f"start_from: {run.path} learned the features of other backbone weights "
            f"({earlier.features.checkpoint or earlier.features.backbone}); {advice}"
        )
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
