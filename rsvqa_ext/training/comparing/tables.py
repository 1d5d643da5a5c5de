"""A comparison's figures as Markdown and as CSV rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from rsvqa_ext.training.comparing.figures import Figure

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])")


def csv_rows(figures: Sequence[Figure]) -> Iterator[Sequence[Any]]:
    """The header first."""
    yield Figure.__struct_fields__
    for figure in figures:
        yield [round(v, 4) if isinstance(v, float) else v for v in msgspec.structs.astuple(figure)]


def markdown(figures: Sequence[Figure], scored: str, unit: str, notes: Sequence[str]) -> str:
    """A row for each recipe, in columns that line up as plain text too."""
    repeated = figures[0].deviation is not None
    spread = ": mean ± standard deviation over seeds" if repeated else ""
    blocks = [_plain(scored), f"Accuracy in percent{spread}.", _table(figures, _accuracy)]
    if paired := [figure for figure in figures if figure.difference is not None]:
        doubt = f"with its 95% interval over seeds and {unit}"
        doubt = doubt if repeated else "with no interval, which needs two seeds"
        blocks += [f"Difference from {_plain(figures[0].recipe)} in points, {doubt}."]
        blocks += [_table(paired, _difference)]
    return "\n\n".join([*blocks, *map(_plain, notes)]) + "\n"


def _accuracy(figure: Figure) -> str:
    return f"{figure.mean:.2f}" + ("" if figure.deviation is None else f" ± {figure.deviation:.2f}")


def _difference(figure: Figure) -> str:
    span = "" if figure.low is None else f" ({figure.low:+z.2f} to {figure.high:+z.2f})"
    return f"{figure.difference:+z.2f}{span}"


def _table(figures: Sequence[Figure], cell: Callable[[Figure], str]) -> str:
    titles = dict.fromkeys((figure.measure, figure.type) for figure in figures)
    by_recipe: dict[str, list[str]] = {}
    for figure in figures:
        by_recipe.setdefault(figure.recipe, [_plain(figure.recipe)]).append(cell(figure))
    head = ["Recipe", *(_plain(type) if type else measure.title() for measure, type in titles)]
    rows = [head, *by_recipe.values()]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    padded = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _plain(text: str) -> str:
    """Names come from users' files, and must not be read as Markdown or HTML."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
