"""Recipes against one another, over seeds and folds."""

from rsvqa_ext.training.comparing.figures import Figure
from rsvqa_ext.training.comparing.running import Comparison, compare

__all__ = ["Comparison", "Figure", "compare"]
