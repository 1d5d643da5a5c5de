"""An opened data set: its task, and its splits, each read when first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from rsvqa_ext.data.questions import Questions
from rsvqa_ext.data.sheets import Sheet
from rsvqa_ext.data.task import MAX_ANSWERS, Task
from rsvqa_ext.errors import InputError

ALL = "all"


class DataSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a recipe says about reading data."""

    answer_bins: Literal["auto", "none", "counts", "areas"] = "auto"
    split_by: Literal["image", "question"] = "image"
    split_seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    scenes: Annotated[int, msgspec.Meta(ge=3, le=100_000)] = 600
    soft_answers: Annotated[int, msgspec.Meta(ge=1, le=MAX_ANSWERS)] = 3129


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    path: Path
    task: Task
    splits: tuple[str, ...]
    read: Callable[[str, bool], Questions]  # (split, whether answers are needed)
    notes: tuple[str, ...] = ()  # for the user: what was left out, or chosen for them
    drawn: bool = False  # a table that names no splits, so its images were dealt out
    sheet: Sheet | None = None  # the cells of a table, to write predictions beside
    reads_all: bool = False  # `read` takes "all" too, and keeps the input's order
    _loaded: dict[tuple[str, bool], Questions] = field(default_factory=dict, repr=False)

    def split(self, name: str, answered: bool = True) -> Questions:
        """One split, or "all" of them. Without `answered`, answers are neither needed nor read."""
        if name != ALL and name not in self.splits:
            raise InputError(
                f"{self.path} has no split {name!r}; choose from {', '.join((*self.splits, ALL))}"
            )
        if name == ALL and not self.reads_all:
            return Questions.concatenate([self.split(split, answered) for split in self.splits])
        if (name, answered) not in self._loaded:
            self._loaded[name, answered] = self.read(name, answered)
        return self._loaded[name, answered]
