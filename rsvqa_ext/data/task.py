"""What differs between data sets once they are read: bins, targets, score and type weights."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rsvqa_ext.data import vqa_score
from rsvqa_ext.data.answers import AnswerBins, answer_key, spell_answer
from rsvqa_ext.data.questions import Column, Questions
from rsvqa_ext.errors import InputError

MAX_ANSWERS = 20_000
UNSEEN = -1


class SoftTargets(NamedTuple):
    """Sparse rows of scores. A class scores in one slot; spare slots have class 0 and score 0."""

    classes: NDArray[np.int32]  # (questions, references)
    scores: NDArray[np.float32]  # (questions, references)


class Task(msgspec.Struct, frozen=True):
    """A run stores its task, and applies it to whatever it is scored on."""

    answer_bins: AnswerBins = "none"
    soft: bool = False  # VQA-v2's soft targets and official score, instead of exact match
    soft_answers: int = 3129  # how many of the most frequent answers soft targets cover
    type_weights: dict[str, float] = {}

    def truth(self, questions: Questions) -> Column:
        """Each question's answer, binned; of several references, the most common."""
        references = self._spelled(questions)
        common = _votes(references.codes).argmax(1)
        return Column(references.values, references.codes[np.arange(len(common)), common])

    def answer_vocabulary(self, questions: Questions, known: Sequence[str] = ()) -> list[str]:
        """`known`, then the new answers from most to least frequent, as most often spelled."""
        truth = self.truth(questions)
        counts = np.bincount(truth.codes, minlength=len(truth.values)).tolist()
        totals: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for negated, answer in sorted(zip((-c for c in counts), truth.values, strict=True)):
            totals[answer_key(answer)] -= negated
            spellings.setdefault(answer_key(answer), answer)
        frequent = (+totals).most_common(self.soft_answers if self.soft else None)
        old = {answer_key(answer) for answer in known}
        answers = [*known, *(spellings[key] for key, _ in frequent if key not in old)]
        if len(answers) > MAX_ANSWERS:
            raise InputError(
                f"the training questions have {len(answers):,} different answers, and the limit is "
                f"{MAX_ANSWERS:,}; merge rare answers, or bin numbers with the setting answer_bins"
            )
        return answers

    def targets(
        self, questions: Questions, answers: Sequence[str]
    ) -> NDArray[np.int64] | SoftTargets:
        """Each question's class in `answers` (or `UNSEEN`), or its soft targets."""
        if not self.soft:
            return _classes(self.truth(questions), answers).astype(np.int64)
        classes = np.sort(_classes(self._spelled(questions), answers), axis=1)
        counted = (np.diff(classes, axis=1, prepend=UNSEEN) != 0) & (classes != UNSEEN)
        scores = vqa_score.agreement(_votes(classes) * counted, classes.shape[1])
        return SoftTargets(classes * counted, scores.astype(np.float32))

    def score(
        self, questions: Questions, answers: Sequence[str], predicted: ArrayLike
    ) -> NDArray[np.float64]:
        """From 0 to 1 for each predicted class. A true answer outside `answers` scores 0."""
        predictions = Column(list(answers), np.asarray(predicted, np.int32))
        references = _references(questions)
        if references.codes.shape[1] > 1:
            if self.answer_bins != "none":
                references = references.map(lambda a: spell_answer(a, self.answer_bins))
            return vqa_score.vqa_score(references, predictions)
        right = _classes(self.truth(questions), answers) == predictions.codes
        return np.asarray(right, np.float64)

    def weights(self, questions: Questions) -> NDArray[np.float32]:
        """Each question's type weight in the prior curriculum; 1 where none is published."""
        weights = [self.type_weights.get(name, 1.0) for name in questions.types.values]
        return np.array(weights, np.float32)[questions.types.codes]

    def _spelled(self, questions: Questions) -> Column:
        references = _references(questions)
        if self.soft:
            references = references.map(vqa_score.normalise)
        return references.map(lambda answer: spell_answer(answer, self.answer_bins))


def _references(questions: Questions) -> Column:
    if questions.answers is None:
        raise InputError("these questions have no answers to train on or to score against")
    return questions.answers


def _classes(column: Column, answers: Sequence[str]) -> NDArray[np.int32]:
    positions = {answer_key(answer): position for position, answer in enumerate(answers)}
    classes = [positions.get(answer_key(value), UNSEEN) for value in column.values]
    return np.array(classes, np.int32)[column.codes]


def _votes(codes: NDArray[np.int32]) -> NDArray[np.uint8]:
    """For each reference, how many of its question's references are the same."""
    votes = np.zeros(codes.shape, np.uint8)
    for reference in codes.T:
        votes += codes == reference[:, None]
    return votes
