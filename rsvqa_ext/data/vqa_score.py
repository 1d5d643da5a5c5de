"""The official score of VQA-v2, in which ten people answer each question."""

import re

import numpy as np
from numpy.typing import NDArray

from rsvqa_ext.data.questions import Column

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_DIGIT_COMMA = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_ARTICLES = {"a", "an", "the"}
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't mightn't've
    might've mustn't must've needn't not've o'clock oughtn't 'ow's'at shan't she'd've should've
    shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've someone'll
    someone's something'd something'd've something'll that's there'd there'd've there're there's
    they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll what're
    what's what've when's where'd where's where've who'd who'd've who'll who's who've why'll why're
    why's won't would've wouldn't wouldn't've y'all y'all'll y'all'd've you'd you'd've you'll
    you're you've
"""
_RESPELLED = {
    "none": "0",
    "somebody'd": "somebodyd",  # The official table has this one pair the wrong way round.
    **{word: str(number) for number, word in enumerate(_NUMBERS.split())},
    **{
        word[:position] + word[position + 1 :]: word
        for word in _CONTRACTIONS.split()
        for position, letter in enumerate(word)
        if letter == "'"
    },
}


def trim(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def normalise(answer: str) -> str:
    """Without punctuation, case and articles; with digits for small numbers, and apostrophes."""
    answer = trim(answer)
    joins = _DIGIT_COMMA.search(answer) is not None
    marks = {
        ord(mark): "" if joins or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in _MARKS
        if mark in answer
    }
    words = _FULL_STOP.sub("", answer.translate(marks)).lower().split()
    return " ".join(_RESPELLED.get(word, word) for word in words if word not in _ARTICLES)


def agreement(matches: NDArray[np.integer], references: int) -> NDArray[np.float64]:
    """The mean of `min(1, matches / 3)` over the ways of leaving one reference out."""
    if references == 1:
        return matches.astype(np.float64)
    count = np.arange(references + 1)
    match_left_out = count * np.minimum(1, (count - 1) / 3)
    other_left_out = (references - count) * np.minimum(1, count / 3)
    scores: NDArray[np.float64] = (match_left_out + other_left_out) / references
    return np.asarray(scores[matches])


def vqa_score(references: Column, predictions: Column) -> NDArray[np.float64]:
    """Each prediction's score. Text is normalised only where the references disagree."""
    trimmed = Column.concatenate([references, _beside(predictions, references)]).map(trim)
    truth, predicted = np.split(trimmed.codes, 2)
    normal_truth, normal_predicted = np.split(trimmed.map(normalise).codes, 2)
    unanimous = (truth == truth[:, :1]).all(1, keepdims=True)
    matches = np.where(unanimous, truth == predicted, normal_truth == normal_predicted)
    return agreement(matches.sum(1), truth.shape[1])


def _beside(predictions: Column, references: Column) -> Column:
    codes = np.broadcast_to(predictions.codes[:, None], references.codes.shape)
    return Column(predictions.values, codes)
