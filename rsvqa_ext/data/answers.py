"""How an answer is spelled, and the bins in which RSVQA scores counts and areas."""

import math
import re
import unicodedata
from bisect import bisect_left
from typing import Literal

from rsvqa_ext.errors import InputError

AnswerBins = Literal["none", "counts", "areas"]

BINS = ("0", "between 0 and 10", "between 10 and 100", "between 100 and 1000", "more than 1000")
_UPPER_EDGES = (0, 10, 100, 1000)

# Three zeros after the mark could be thousands.
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,](?:00?|0000+)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:[, '][0-9]{3})+")
_THOUSANDS_OR_DECIMALS = re.compile(r"[0-9]+\.[0-9]{3}")
_DECIMAL_COMMA = re.compile(r"^(-?[0-9]+),([0-9]{1,2})(?![0-9,])")
_SQUARE_METRES = re.compile(r"(?<=[0-9]) ?m2\b")
_AMOUNTS = {"counts": re.compile(r"([0-9]+)"), "areas": re.compile(r"([0-9]+(?:\.[0-9]+)?) ?m2")}


def answer_key(answer: str) -> str:
    """Spelled answers with the same key are one answer: `Yes` and `yes`, or `2,5` and `2.5`."""
    return _DECIMAL_COMMA.sub(r"\1.\2", answer.casefold())


def amount_rank(answer: str) -> float | None:
    """A number to sort a whole number or a bin by, and None for any other answer."""
    if answer in BINS:
        return (*_UPPER_EDGES, math.inf)[BINS.index(answer)]
    return float(answer) if _AMOUNTS["counts"].fullmatch(answer) else None


def spell_answer(answer: str, bins: AnswerBins) -> str:
    """The answer without stray spaces, `3.0` as `3`, and an amount as the name of its bin."""
    answer = " ".join(unicodedata.normalize("NFC", answer).split())
    if whole := _WHOLE_NUMBER.fullmatch(answer):
        answer = whole[1]
    if bins == "none":
        return answer
    plain = answer_key(unicodedata.normalize("NFKC", answer))  # m² is m2
    if bins == "counts" and _THOUSANDS_OR_DECIMALS.fullmatch(plain):
        raise InputError(f"the count {answer!r} could be thousands or decimals; write digits only")
    if grouped := _THOUSANDS.match(plain):
        plain = re.sub(r"\D", "", grouped[0]) + plain[grouped.end() :]
    if amount := _AMOUNTS[bins].fullmatch(plain):
        return BINS[bisect_left(_UPPER_EDGES, float(amount[1]))]
    already_binned = _SQUARE_METRES.sub("", plain)
    return already_binned if already_binned in BINS else answer
