"""A trained run, ready to answer."""

import copy
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast, overload

import msgspec
import numpy as np
import torch

from rsvqa_ext.data import (
    Dataset,
    ImageSource,
    Picture,
    Questions,
    check_predictions_path,
    image_digests,
    open_data,
    read_picture,
    sample_pictures,
    split_words,
    summarise_pictures,
    write_predictions,
)
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache, Features
from rsvqa_ext.inference import scores
from rsvqa_ext.inference.classifying import Choices, choose, classify, logits_of, pass_size
from rsvqa_ext.inference.devices import choose_device, send
from rsvqa_ext.inference.feed import Feed, cache_features
from rsvqa_ext.inference.progress import Reporter
from rsvqa_ext.inference.splits import questions_to_predict, questions_to_score
from rsvqa_ext.models import Batch, ModelFactory
from rsvqa_ext.runs import Run, load_recipe

Location = str | os.PathLike[str]

REMEMBERED_IMAGES = 32


class Answer(msgspec.Struct, frozen=True):
    """Prints as the answer alone."""

    question: str
    answer: str
    confidence: float  # the estimated chance that it is right, from 0 to 1

    def __str__(self) -> str:
        return self.answer


class Evaluation(scores.Accuracy, frozen=True, kw_only=True):
    """In percent."""

    interval: tuple[float, float]  # 95%, of the overall accuracy, bootstrapped over images
    shuffled_image_accuracy: float | None  # each question shown another image; None with only one
    calibration_error: float  # the mean gap between confidence and accuracy
    temperature: float | None  # that calibrates the run; None if it had no validation data
    split: str
    questions: int
    images: int
    left_out: int  # questions about images that the run was trained or selected on


class Examination(NamedTuple):
    """An evaluation, with each question's part in it."""

    evaluation: Evaluation
    questions: Questions
    choices: Choices
    scores: scores.Scores
    notes: list[str]  # why the score may mislead


class Seen(NamedTuple):
    """One image's features, and how it differs from the training images."""

    features: Features
    notes: list[str]


class Answerer:
    """A run folder, opened with its best weights. `rsvqa_ext.load` is another name for this.

    `model` is the factory that the run was trained with, if any. `bands` and `range` say how to
    read images, and default to the run's. `quiet` turns off notes and progress on standard error.
    With `cache`, `ask` keeps each file's features in the feature cache, so that a later process
    need not even load the backbone.
    """

    def __init__(
        self,
        run: Location,
        *,
        model: ModelFactory | None = None,
        device: str | torch.device | None = None,
        bands: Sequence[int] | None = None,
        range: tuple[float, float] | None = None,
        cache: bool = False,
        quiet: bool = False,
    ) -> None:
        self.run = Run(run)
        self.manifest = manifest = self.run.manifest()
        self.device = choose_device(device)
        given = {"bands": bands, "range": range}
        settings = {key: value for key, value in given.items() if value is not None}
        self.pixels = load_recipe(manifest.recipe, settings).pixels
        self.reporter = Reporter(quiet)
        weights, self.temperature = self.run.calibrated_weights()
        with torch.random.fork_rng(devices=[]):
            self.model = manifest.new_model(model)
        self.run.restore(self.model, weights)
        self.model.to(self.device).eval()
        self.extractor = Extractor(manifest.features, self.device, self.run.checkpoint(manifest))
        self._cache = cache
        self._remembered: dict[str, Seen] = {}  # the most recently used last

    @overload
    def ask(self, image: ImageSource, question: str) -> Answer: ...
    @overload
    def ask(self, image: ImageSource, question: list[str] | tuple[str, ...]) -> list[Answer]: ...
    def ask(self, image: ImageSource, question: str | Sequence[str]) -> Answer | list[Answer]:
        """Answer a question, or a list of them, about a file, a PIL image or an array.

        The features of the last few images are kept, so further questions skip the backbone.
        """
        questions = [question] if isinstance(question, str) else list(question)
        notes = self.question_notes(questions)
        features, picture_notes = self.see(image)
        self.reporter.note(*picture_notes, *notes)
        (answers,) = self.ask_all(features, questions)
        return answers[0] if isinstance(question, str) else answers

    def prepare(self, pictures: Sequence[Picture]) -> Features:
        """Run the backbone, once for each picture. Read pictures with `self.pixels`."""
        return self.extractor.extract(pictures)

    def batch(self, features: Features, questions: Sequence[str]) -> Batch:
        """Every question about every prepared image, image by image."""
        tokens, lengths = self.manifest.encode(questions)
        index, asked = np.divmod(np.arange(len(features.maps) * len(questions)), len(questions))
        pairs = send(self.device, tokens[asked], lengths[asked], index)
        return features.to(self.device, torch.float32).batch(*pairs)

    def ask_all(self, features: Features, questions: Sequence[str]) -> list[list[Answer]]:
        """For each prepared image, the answers to all the questions."""
        size, names = pass_size(self.manifest), self.manifest.answers
        answers: list[list[Answer]] = [[] for _ in features.maps]
        for start in range(0, len(questions), size):
            asked = questions[start : start + size]
            for images in torch.arange(len(answers)).split(size // len(asked)):
                logits = logits_of(self.model, self.batch(features.select(images), asked))
                classes, confidence = choose(logits, self.manifest, self.temperature)
                chosen = iter(zip(classes.tolist(), confidence.tolist(), strict=True))
                for image in images.tolist():
                    answers[image] += [
                        Answer(question, names[answer], share)
                        for question, (answer, share) in zip(asked, chosen, strict=False)
                    ]
        return answers

    def picture_notes(self, pictures: Sequence[Picture]) -> list[str]:
        """A sentence for each way in which the pictures lie far outside the training images."""
        return self.manifest.pictures.differences(summarise_pictures(pictures))

    def question_notes(self, questions: Sequence[str]) -> list[str]:
        """A sentence for each question that the model cannot read in full."""
        notes, manifest = [], self.manifest
        for question in questions:
            words, limit = split_words(question), manifest.max_words
            if manifest.text_encoder is not None:
                continue
            if unknown := manifest.vocabulary.unknown_words(question):
                notes.append(f"no training question had the word(s) {', '.join(unknown)}")
            if limit is not None and len(words) > limit:
                notes.append(f"only the first {limit} words of {question!r} are read")
        return notes

    def evaluate(self, data: Location | None = None, split: str | None = None) -> Evaluation:
        """Score a split, by default the test split of the data that the run was trained on."""
        return self.examine(data, split).evaluation

    def examine(self, data: Location | None = None, split: str | None = None) -> Examination:
        """`evaluate`, keeping the answer to every question."""
        dataset = self._open(data)
        with self.reporter.recording() as notes:
            name, questions, left_out = questions_to_score(self.run, dataset, split, self.reporter)
            feed = self._feed(questions)
        choices, right = self._score(feed, "Scoring")
        shuffled = None
        if len(questions.images) > 1:
            misled = copy.copy(feed)
            misled.image = scores.other_images(feed.image)
            shuffled = 100 * float(self._score(misled, "Scoring with shuffled images")[1].mean())
        evaluation = Evaluation(
            **msgspec.structs.asdict(scores.accuracy(right, questions.types)),
            interval=scores.interval(right, feed.image),
            shuffled_image_accuracy=shuffled,
            calibration_error=scores.calibration_error(choices.confidence, right),
            temperature=self.temperature,
            split=name,
            questions=len(questions),
            images=len(questions.images),
            left_out=left_out,
        )
        return Examination(evaluation, questions, choices, right, notes)

    def predict(
        self, data: Location, out: Location | None = None, split: str | None = None
    ) -> list[Answer]:
        """Answer every row of a table, or a data set's test split, and write the rows to `out`."""
        dataset = self._open(data)
        if out is not None:
            self.run.check_spared(check_predictions_path(out, dataset))
        questions = questions_to_predict(dataset, split)
        classes, confidence = self._classify(self._feed(questions), "Answering")
        answers = [self.manifest.answers[answer] for answer in classes.tolist()]
        if out is not None:
            write_predictions(out, dataset, questions, answers, confidence)
        return list(map(Answer, questions.text.tolist(), answers, confidence.tolist()))

    def see(self, image: ImageSource | Picture) -> Seen:
        """Run the backbone on one image, unless it is among the last few."""
        if isinstance(image, str | os.PathLike):
            picture, (key,) = None, image_digests([image])
        else:
            picture = image if isinstance(image, Picture) else read_picture(image, self.pixels)
            digest = hashlib.sha256(picture.rgb.tobytes()).hexdigest()
            key = f"{Path(picture.name).name} {picture.extent} {digest}"
        if (found := self._remembered.pop(key, None)) is None:
            pictures = [picture or read_picture(cast(Location, image), self.pixels)]
            notes = self.picture_notes(pictures)
            cached = self._cached(cast(Location, image)) if picture is None else None
            found = Seen(cached or self.prepare(pictures), notes)
        self._remembered = dict([*self._remembered.items(), (key, found)][-REMEMBERED_IMAGES:])
        return found

    def _cached(self, path: Location) -> Features | None:
        if self._cache:
            with suppress(InputError):  # An answer needs no writable cache; other faults recur.
                return FeatureCache(self.extractor, [path], self.pixels).read([0])
        return None

    def _open(self, data: Location | None) -> Dataset:
        path = self.manifest.data.path if data is None else data
        if data is None and path is not None and not Path(path).exists():
            raise InputError(f"{self.run.path} was trained on {path}, which is gone; give DATA")
        dataset = open_data(path, self.manifest.recipe)
        self.reporter.note(*dataset.notes)
        return dataset

    def _feed(self, questions: Questions) -> Feed:
        summary = summarise_pictures(sample_pictures(questions.images, self.pixels))
        self.reporter.note(*self.manifest.pictures.differences(summary))
        cache = cache_features(self.extractor, questions, self.pixels, self.reporter)
        return Feed(self.manifest, questions, cache, self.device)

    def _classify(self, feed: Feed, label: str) -> Choices:
        with self.reporter.bar(label) as advance:
            return classify(self.model, self.manifest, self.temperature, feed, advance)

    def _score(self, feed: Feed, label: str) -> tuple[Choices, scores.Scores]:
        choices, manifest = self._classify(feed, label), self.manifest
        return choices, manifest.task.score(feed.questions, manifest.answers, choices.classes)
