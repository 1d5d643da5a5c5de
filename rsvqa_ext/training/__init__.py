"""The trainer, comparisons, and the curriculum for use in any training loop."""

from rsvqa_ext.training.comparing import compare
from rsvqa_ext.training.curriculum import Curriculum
from rsvqa_ext.training.preparing import extract
from rsvqa_ext.training.trainer import Trainer

__all__ = ["Curriculum", "Trainer", "compare", "extract"]
