"""Recipes, which say how to train, and run folders, which keep what came of it."""

from rsvqa_ext.runs.epochs import Epoch, best_epoch
from rsvqa_ext.runs.folder import Run, State
from rsvqa_ext.runs.loading import DEFAULT_RECIPE, load_recipe, parse_settings, recipe_names
from rsvqa_ext.runs.manifest import Manifest, TrainingData
from rsvqa_ext.runs.recipe import CurriculumSettings, Recipe

__all__ = [
    "DEFAULT_RECIPE",
    "CurriculumSettings",
    "Epoch",
    "Manifest",
    "Recipe",
    "Run",
    "State",
    "TrainingData",
    "best_epoch",
    "load_recipe",
    "parse_settings",
    "recipe_names",
]
