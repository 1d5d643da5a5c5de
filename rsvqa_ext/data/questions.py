"""Questions about images, held as columns."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Column:
    """Text with each distinct value stored once, so that work on it is done once per value."""

    values: list[str]
    codes: NDArray[np.int32]  # (rows,) or (rows, references): positions in `values`

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        positions: dict[str, int] = {}
        codes = np.fromiter((positions.setdefault(t, len(positions)) for t in texts), np.int32)
        return cls(list(positions), codes)

    @classmethod
    def concatenate(cls, columns: Sequence["Column"]) -> "Column":
        starts = np.cumsum([0, *(len(c.values) for c in columns)], dtype=np.int32)
        codes = np.concatenate([c.codes + s for c, s in zip(columns, starts, strict=False)])
        return cls([value for c in columns for value in c.values], codes).map(str)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, position: int | tuple[int, int]) -> str:
        return self.values[int(self.codes[position])]

    def tolist(self) -> list[str]:
        """Every cell, row by row."""
        return [self.values[code] for code in self.codes.ravel().tolist()]

    def map(self, function: Callable[[str], str]) -> "Column":
        mapped = Column.of(map(function, self.values))
        return Column(mapped.values, mapped.codes[self.codes])

    def select(self, rows: NDArray[Any]) -> "Column":
        used, codes = _renumber(self.codes[rows], len(self.values))
        return Column([self.values[i] for i in used], codes)

    def as_references(self, per_row: int = 1) -> "Column":
        return Column(self.values, self.codes.reshape(-1, per_row))


@dataclass(frozen=True, eq=False)
class Questions:
    """What every reader returns. Answers are as written: a `Task` bins and compares them."""

    images: list[Path]
    groups: list[str]  # the scene that each image is part of, or ""
    image_index: NDArray[np.int64]  # (questions,): positions in `images`
    text: Column
    types: Column  # "" where a question has no type
    answers: Column | None  # (questions, references)
    ids: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def image_ids(self) -> list[str]:
        """What other tools call each image: COCO's number, or else the file's stem."""
        stems = (path.stem for path in self.images)
        return [s.rpartition("_")[2].lstrip("0") or "0" if s[:5] == "COCO_" else s for s in stems]

    def examples(self, count: int = 8) -> tuple[str, ...]:
        """The most frequent questions of each type, the types taking turns."""
        pairs = Counter(zip(self.types.codes.tolist(), self.text.codes.tolist(), strict=True))
        by_type: dict[int, list[str]] = {}
        for (kind, text), _ in pairs.most_common():
            by_type.setdefault(kind, []).append(self.text.values[text])
        turns = islice(zip_longest(*by_type.values()), count)
        texts = (" ".join(text.split()) for turn in turns for text in turn if text)
        return tuple(dict.fromkeys(texts))[:count]

    def select(self, rows: ArrayLike) -> "Questions":
        """The questions at these positions, or under this mask, with only their images."""
        chosen = np.asarray(rows) if np.size(rows) else np.empty(0, np.int64)
        used, image_index = _renumber(self.image_index[chosen], len(self.images))
        return Questions(
            images=[self.images[i] for i in used],
            groups=[self.groups[i] for i in used],
            image_index=image_index.astype(np.int64),
            text=self.text.select(chosen),
            types=self.types.select(chosen),
            answers=None if self.answers is None else self.answers.select(chosen),
            ids=self.ids[chosen],
        )

    @staticmethod
    def concatenate(parts: Sequence["Questions"]) -> "Questions":
        """All the parts in order. The result has answers only if every part does."""
        if len(parts) == 1:
            return parts[0]
        groups = {i: g for part in parts for i, g in zip(part.images, part.groups, strict=True)}
        positions = {image: position for position, image in enumerate(groups)}
        moved = [np.array([positions[i] for i in p.images], np.int64)[p.image_index] for p in parts]
        answers = [part.answers for part in parts if part.answers is not None]
        return Questions(
            images=list(groups),
            groups=list(groups.values()),
            image_index=np.concatenate(moved),
            text=Column.concatenate([part.text for part in parts]),
            types=Column.concatenate([part.types for part in parts]),
            answers=Column.concatenate(answers) if len(answers) == len(parts) else None,
            ids=np.concatenate([part.ids for part in parts]),
        )


def _renumber(codes: NDArray[Any], count: int) -> tuple[list[int], NDArray[np.int32]]:
    """The codes in use, and `codes` as positions among those."""
    used = np.zeros(count, bool)
    used[codes] = True
    return np.flatnonzero(used).tolist(), (np.cumsum(used, dtype=np.int32) - 1)[codes]
