"""Answering about uploaded files, one visitor at a time."""

import threading
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from rsvqa_ext.apps.options import read_pixels
from rsvqa_ext.data import PLAIN_FORMATS, Picture, Pixels, read_picture
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference import Answer, Answerer
from rsvqa_ext.inference.explaining import Explained, explain_answer

MAX_QUESTIONS = 100
MAX_LETTERS = 2000


class Desk:
    """Takes turns at the model. Images are decoded in turn too, which bounds the memory."""

    def __init__(self, answerer: Answerer) -> None:
        self.answerer = answerer
        self.turn = threading.RLock()
        if answerer.manifest.features.settings.regions != "files":
            # The backbone loads now, and not while the first visitor waits.
            answerer.prepare([read_picture(Image.new("RGB", (32, 32), "grey"), Pixels())])

    def read(self, path: Path, bands: str = "", range: str = "") -> Picture:
        """Only formats that cannot point at other files. Messages do not give the folder away."""
        asked, default = read_pixels(bands.strip(), range.strip()), self.answerer.pixels
        pixels = Pixels(asked.bands or default.bands, asked.range or default.range)
        try:
            with self.turn:
                picture = read_picture(path, pixels, PLAIN_FORMATS)
            self.answerer.picture_notes([picture])  # refuses a range that flattens it
        except InputError as error:
            raise InputError(str(error).replace(str(path), path.name)) from error
        return picture

    def prepare(self, picture: Picture) -> list[str]:
        """Run the backbone ahead of the first question, and return the notes on the picture."""
        with self.turn:
            return self.answerer.see(picture).notes

    def ask(self, picture: Picture, questions: Sequence[str]) -> list[tuple[Answer, list[str]]]:
        """Each answer with its notes."""
        _check(questions)
        notes = [self.answerer.question_notes([question]) for question in questions]
        with self.turn:
            seen = self.answerer.see(picture)
            (answers,) = self.answerer.ask_all(seen.features, questions)
        return [(answer, seen.notes + own) for answer, own in zip(answers, notes, strict=True)]

    def explain(self, picture: Picture, question: str) -> Explained:
        _check([question])
        with self.turn:
            return explain_answer(self.answerer, picture, question)


def _check(questions: Sequence[str]) -> None:
    if not questions or not all(question.strip() for question in questions):
        raise InputError("Type a question about the image.")
    if len(questions) > MAX_QUESTIONS or max(map(len, questions)) > MAX_LETTERS:
        raise InputError(
            f"Ask at most {MAX_QUESTIONS} questions at once, of {MAX_LETTERS:,} letters each."
        )
