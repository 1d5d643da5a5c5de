"""What may differ between a stopped run and its continuation."""

from msgspec.structs import replace

from rsvqa_ext.errors import InputError
from rsvqa_ext.runs import Manifest, Recipe, Run
from rsvqa_ext.runs.loading import settings_in_force
from rsvqa_ext.training.preparing import Material

CHANGEABLE = (
    "epochs",
    "patience",
    "learning_rate",
    "clip_norm",
    "accumulation",
    "precision",
    "cuda_graph",
)


def continued_recipe(run: Run, stored: Recipe, wanted: Recipe) -> Recipe:
    """`wanted`, if it is the stored recipe but for settings that leave the run the same one."""
    if wanted.curriculum.warmup is None and wanted.warmup != stored.warmup:
        wanted = replace(wanted, curriculum=replace(wanted.curriculum, warmup=stored.warmup))
    old, new = (
        settings_in_force(recipe) | {"curriculum.warmup": recipe.warmup}
        for recipe in (stored, wanted)
    )
    for key, value in new.items():
        if value != old.get(key, value) and key not in CHANGEABLE:
            raise InputError(
                f"{run.path} was started with {key} = {old[key]!r}, not {value!r}; --resume needs "
                f"no settings, and can change only {', '.join(CHANGEABLE)}"
            )
    return wanted


def check_epochs(run: Run, recipe: Recipe, done: int) -> None:
    """`epochs` is the run's whole length, which people may take for the number to add."""
    if recipe.epochs < done:
        raise InputError(
            f"{run.path} has finished {done} epochs, and epochs counts those too; for "
            f"{recipe.epochs} more, set it to {done + recipe.epochs}"
        )


def continued_manifest(run: Run, stored: Manifest, recipe: Recipe, material: Material) -> Manifest:
    """The stored manifest, with where the same data lies now."""
    if material.digest != stored.data.digest:
        raise InputError(
            f"{material.dataset.path} does not hold the questions, answers and images that "
            f"{run.path} was started on; to go on with other data, begin a new run with "
            f"--set start_from={run.path}"
        )
    path = stored.data.path and str(material.dataset.path)
    return replace(stored, recipe=recipe, data=replace(stored.data, path=path))
