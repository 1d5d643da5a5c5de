"""A white sheet to lay text and pictures on. Text is drawn letter for letter, never parsed."""

from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from rsvqa_ext.apps.drawing.palette import INK

MARGIN = 56
GAP = 28
LEADING = 1.35


@cache
def font(size: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which comes with matplotlib."""
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)


def wrap(text: str, face: ImageFont.FreeTypeFont, width: float, most: int) -> list[str]:
    """At most `most` lines, the last ending in an ellipsis if there was more."""
    rest = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    lines: list[str] = []
    while rest and len(lines) < most:
        end = min(len(rest), int(5 * width / face.size))  # no letter is narrower
        while end > 1 and (length := face.getlength(rest[:end])) > width:
            end = min(end - 1, int(end * width / length) + 1)
        if end < len(rest) and len(lines) == most - 1:
            return [*lines, rest[: max(1, end - 2)].rstrip() + "…"]
        if end < len(rest) and " " in rest[: end + 1]:
            end = rest.rindex(" ", 0, end + 1)
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return lines


class Sheet:
    """Grows downwards as it is drawn on."""

    def __init__(self, width: int) -> None:
        self.width, self.bottom = width, 0
        self._image = Image.new("RGB", (width, width // 2), "white")

    def text(
        self,
        left: int,
        top: int,
        text: str,
        size: int,
        colour: str = INK,
        *,
        bold: bool = False,
        width: int | None = None,
        lines: int = 1,
    ) -> int:
        """Returns where the next line would start."""
        face, height = font(size, bold), round(size * LEADING)
        for line in wrap(text, face, width or self.width - MARGIN - left, lines):
            self._pen(top + height).text((left, top + height // 2), line, colour, face, "lm")
            top += height
        return top

    def box(self, left: int, top: int, width: int, height: int, colour: str) -> None:
        corners = left, top, left + max(1, width) - 1, top + height - 1
        self._pen(top + height).rounded_rectangle(corners, min(5, width // 3), colour)

    def picture(self, left: int, top: int, image: Image.Image) -> int:
        self._pen(top + image.height)
        self._image.paste(image, (left, top))
        return top + image.height

    def finish(self) -> Image.Image:
        return self._image.crop((0, 0, self.width, self.bottom + MARGIN))

    def _pen(self, bottom: int) -> ImageDraw.ImageDraw:
        self.bottom = max(self.bottom, bottom)
        if self._image.height < bottom + MARGIN:
            taller = Image.new("RGB", (self.width, 2 * (bottom + MARGIN)), "white")
            taller.paste(self._image)
            self._image = taller
        return ImageDraw.Draw(self._image)
