"""What a run gets wrong: which amounts it confuses, and where it is sure and mistaken."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsvqa_ext.data.answers import BINS, amount_rank, spell_answer
from rsvqa_ext.inference.answerer import Answer, Examination
from rsvqa_ext.inference.scores import UNTYPED
from rsvqa_ext.runs import Manifest

MOST_LABELS = 8  # more different numbers than this are shown in bins
OTHER = "other"


class Confusion(NamedTuple):
    """`counts[i][j]` questions had the true answer `truths[i]` and were given `given[j]`."""

    type: str
    truths: list[str]
    given: list[str]
    counts: list[list[int]]


class Mistake(NamedTuple):
    image: Path
    answer: Answer
    truth: str


def confusions(examination: Examination, manifest: Manifest) -> list[Confusion]:
    """One for each type of question whose true answers include amounts."""
    questions = examination.questions
    given = (manifest.answers[answer] for answer in examination.choices.classes.tolist())
    truths = manifest.task.truth(questions).tolist()
    by_type: dict[str, Counter[tuple[str, str]]] = {}
    triples = Counter(zip(questions.types.tolist(), truths, given, strict=True))
    for (kind, truth, answer), count in triples.items():
        if amount_rank(truth) is not None:
            by_type.setdefault(kind or UNTYPED, Counter())[truth, answer] = count
    return [_confusion(kind, pairs) for kind, pairs in sorted(by_type.items())]


def _confusion(kind: str, pairs: Counter[tuple[str, str]]) -> Confusion:
    ranks = {a: rank for pair in pairs for a in pair if (rank := amount_rank(a)) is not None}
    binned = len(ranks) > MOST_LABELS or any(truth in BINS[1:] for truth, _ in pairs)
    labels = {answer: spell_answer(answer, "counts") if binned else answer for answer in ranks}
    cells: Counter[tuple[str, str]] = Counter()
    for (truth, answer), count in pairs.items():
        cells[labels[truth], labels.get(answer, OTHER)] += count
    truths = list(dict.fromkeys(labels[answer] for answer in sorted(ranks, key=ranks.__getitem__)))
    given = [*truths, OTHER] if any(answer == OTHER for _, answer in cells) else truths
    return Confusion(kind, truths, given, [[cells[t, g] for g in given] for t in truths])


def confident_mistakes(examination: Examination, manifest: Manifest, most: int) -> list[Mistake]:
    """The surest answers that scored nothing, at most one for an image."""
    questions, (classes, confidence) = examination.questions, examination.choices
    wrong = np.flatnonzero(examination.scores == 0)
    wrong = wrong[np.argsort(-confidence[wrong], kind="stable")]
    _, firsts = np.unique(questions.image_index[wrong], return_index=True)
    truth = manifest.task.truth(questions)
    return [
        Mistake(
            questions.images[questions.image_index[row]],
            Answer(questions.text[row], manifest.answers[classes[row]], float(confidence[row])),
            truth[row],
        )
        for row in wrong[np.sort(firsts)[:most]].tolist()
    ]
