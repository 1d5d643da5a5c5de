"""The eight flips and turns of an overhead picture, and the questions that they leave true."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data.pixels import Picture
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.data.words import find_words

VIEWS = 8
AUTO_PICTURES = 2048  # "auto" adds views until there are this many; larger data sets need none

_DIRECTION = re.compile(
    # Stems, for words such as "northeastern" and "leftmost".
    r"(north|south|east|west|left|right|top|bottom|upper|lower|upward|downward|upside"
    r"|horizontal|vertical|diagonal|direction|orient|coordinate|mirror|rotat).*|.*clockwise"
    r"|up|down|above|below|under|underneath|beneath|front|behind|facing|faces|heading|bearing"
    r"|azimuth|angle|degrees|clock|rows?|columns?|quadrants?|where|[xy]|[new]|[nsew]?[ns][ew]"
    r"|way|points|pointing|sides?|lowest|higher|highest|foreground|background|bounding|cells?"
)
_DIRECTION_ANSWER = re.compile(f"{_DIRECTION.pattern}|s")  # in a question, "s" ends "what's"
# Common in English questions, and not in the languages nearest to it.
_ENGLISH = re.compile("the|there|what|which|how|many|does|this|it|any|picture")


def view_of(picture: Picture, view: int) -> Picture:
    """View 0 is the picture itself, and the first four keep its height and width."""
    rgb = picture.rgb.swapaxes(0, 1) if view & 4 else picture.rgb
    flipped = rgb[:: -1 if view & 2 else 1, :: -1 if view & 1 else 1]
    return replace(picture, rgb=np.ascontiguousarray(flipped))


def automatic_views(questions: Questions) -> int:
    """As many as a small data set gains from. Directions are known in English only."""
    views = min(VIEWS, AUTO_PICTURES // len(questions.images))
    if views < 2 or _holds(questions.text, _ENGLISH).mean() < 0.5:
        return 1
    return 1 if names_direction(questions).all() else views


def names_direction(questions: Questions) -> NDArray[np.bool_]:
    """For each question, whether it or one of its answers could change with the view."""
    named = _holds(questions.text, _DIRECTION)
    if questions.answers is not None:
        named |= _holds(questions.answers, _DIRECTION_ANSWER).any(1)
    return named


def _holds(column: Column, word: re.Pattern[str]) -> NDArray[np.bool_]:
    found = [any(map(word.fullmatch, find_words(text))) for text in column.values]
    return np.array(found)[column.codes]
