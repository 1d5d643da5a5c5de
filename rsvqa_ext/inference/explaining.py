"""An answer, with its runners-up and where the model looked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rsvqa_ext.data import Picture, split_words
from rsvqa_ext.inference.answerer import Answer, Answerer
from rsvqa_ext.inference.classifying import logits_of, probabilities
from rsvqa_ext.models import Explanation
from rsvqa_ext.runs import Manifest

Array = NDArray[np.float32]

TOP_ANSWERS = 4


@dataclass(frozen=True, eq=False)
class Explained:
    """A part that the model lacks is None. Boxes are left, top, right, bottom; 0 to 1 is inside."""

    picture: Picture
    answers: list[Answer]  # the likeliest first
    notes: list[str]
    grid: Array | None  # (height, width), summing to 1
    crops: Array | None  # (crops, 4)
    regions: Array | None  # (regions, 4)
    region_weights: Array | None  # (regions,)
    words: list[tuple[str, float]] | None

    @property
    def answer(self) -> Answer:
        return self.answers[0]


def explain_answer(answerer: Answerer, picture: Picture, question: str) -> Explained:
    """Answer as `ask` does. A user's own model says where it looked through an `explain` method."""
    manifest, model = answerer.manifest, answerer.model
    question_notes = answerer.question_notes([question])
    features, picture_notes = answerer.see(picture)
    batch = answerer.batch(features, [question])
    logits = logits_of(model, batch)
    classes = logits[0].argsort(descending=True, stable=True)[:TOP_ANSWERS]
    shares = probabilities(logits, manifest, answerer.temperature)[0, classes]
    top = zip(classes.tolist(), shares.tolist(), strict=True)
    looked: Explanation = getattr(model, "explain", lambda batch: Explanation())(batch)
    regions = 0 if features.region_lengths is None else int(features.region_lengths[0])
    words = _first(looked.words)
    return Explained(
        picture=picture,
        answers=[Answer(question, manifest.answers[answer], share) for answer, share in top],
        notes=[*picture_notes, *question_notes],
        grid=_first(looked.grid),
        crops=_first(looked.crops),
        regions=None if looked.regions is None else _first(features.boxes, regions),
        region_weights=_first(looked.regions, regions),
        words=None if words is None else _name_words(manifest, question, words),
    )


def _first(rows: Tensor | None, length: int | None = None) -> Array | None:
    return None if rows is None else rows[0, :length].detach().float().cpu().numpy()


def _name_words(manifest: Manifest, question: str, weights: Array) -> list[tuple[str, float]]:
    encoder = manifest.text_encoder
    names = split_words(question) if encoder is None else encoder.pieces(question)
    return list(zip(names, weights.tolist(), strict=False))  # `max_words` may cut the question
