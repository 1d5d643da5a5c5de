"""`rsvqa_ext.explain`."""

from typing import NamedTuple

from PIL import Image

from rsvqa_ext.apps.drawing.display import encode
from rsvqa_ext.apps.drawing.explanation import draw_explanation
from rsvqa_ext.apps.opening import RunSource, opened
from rsvqa_ext.data import ImageSource, read_picture
from rsvqa_ext.data.outputs import check_output, replacing
from rsvqa_ext.inference.answerer import Location
from rsvqa_ext.inference.explaining import Explained, explain_answer


class Illustration(NamedTuple):
    """A notebook shows it as its figure."""

    explained: Explained
    figure: Image.Image

    def _repr_png_(self) -> bytes:
        return encode(self.figure, "PNG")


def explain(
    run: RunSource, image: ImageSource, question: str, out: Location | None = None
) -> Illustration:
    """Answer a question, and draw where the model looked. `out` is a PNG file to write."""
    path = None if out is None else check_output(out, (".png",), image)
    answerer = opened(run)
    explained = explain_answer(answerer, read_picture(image, answerer.pixels), question)
    answerer.reporter.note(*explained.notes)
    figure = draw_explanation(explained)
    if path is not None:
        with replacing(path) as partial:
            figure.save(partial, "PNG")
    return Illustration(explained, figure)
