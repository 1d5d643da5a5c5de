"""An explanation as one picture, after figure 6 of Yuan et al. (2022)."""

from PIL import Image

from rsvqa_ext.apps.drawing.display import percent
from rsvqa_ext.apps.drawing.palette import ACCENT, FAINT, INK, MUTED, PALE, WARNING
from rsvqa_ext.apps.drawing.panels import SIDE, Panel, draw_panels
from rsvqa_ext.apps.drawing.sheet import GAP, MARGIN, Sheet, font, wrap
from rsvqa_ext.inference import Answer
from rsvqa_ext.inference.explaining import Explained

COLUMNS = 4
NAME, BAR, SHARE = 300, 200, 76  # the widths in a row of the likeliest answers


def draw_explanation(explained: Explained) -> Image.Image:
    panels, answer = draw_panels(explained), explained.answer
    columns = min(COLUMNS, max(3, len(panels)))
    sheet = Sheet(2 * MARGIN + columns * (SIDE + GAP) - GAP)
    bars = sheet.width - MARGIN - NAME - BAR - SHARE
    room, top = bars - MARGIN - 2 * GAP, MARGIN - 8
    top = sheet.text(MARGIN, top, answer.question, 36, width=room, lines=4)
    top = sheet.text(MARGIN, top, answer.answer, 58, ACCENT, bold=True, width=room, lines=2)
    sheet.text(MARGIN, top, f"{percent(answer.confidence)} confidence", 24, MUTED)
    _answers(sheet, bars, MARGIN - 2, explained.answers)
    for start in range(0, len(panels), columns):
        _row(sheet, sheet.bottom + 36, panels[start : start + columns])
    if explained.words is not None:
        _words(sheet, sheet.bottom + 30, explained.words)
    for note in explained.notes:
        sheet.text(MARGIN, sheet.bottom + 16, f"Note: {note}.", 21, WARNING, lines=3)
    return sheet.finish()


def _answers(sheet: Sheet, left: int, top: int, answers: list[Answer]) -> None:
    top = sheet.text(left, top, "Likeliest answers", 21, bold=True) + 4
    for rank, answer in enumerate(answers):
        sheet.box(left + NAME, top + 6, BAR, 16, FAINT)
        sheet.box(
            left + NAME, top + 6, round(BAR * answer.confidence), 16, PALE if rank else ACCENT
        )
        sheet.text(left + NAME + BAR + 10, top, percent(answer.confidence), 21, MUTED, width=99)
        top = sheet.text(left, top, answer.answer, 21, MUTED if rank else INK, width=NAME - 12) + 4


def _row(sheet: Sheet, top: int, panels: list[Panel]) -> None:
    for column, panel in enumerate(panels):
        left = MARGIN + column * (SIDE + GAP)
        below = sheet.text(left, top, panel.title, 24, bold=True, width=SIDE)
        below = sheet.picture(left, below + 8, panel.image)
        sheet.text(left, below + 10, panel.caption, 20, MUTED, width=SIDE, lines=3)


def _words(sheet: Sheet, top: int, words: list[tuple[str, float]]) -> None:
    """The question as running text, with a bar over each word."""
    top = sheet.text(MARGIN, top, "Words that it relied on", 24, bold=True) + 8
    left, heaviest, face, tall = MARGIN, max(weight for _, weight in words), font(26), 48
    for word, weight in words:
        shown = "".join(wrap(word, face, SIDE, 1))
        width = max(56, round(face.getlength(shown)) + 1)
        if left + width > sheet.width - MARGIN:
            left, top = MARGIN, sheet.bottom + 16
        height = max(3, round(tall * weight / heaviest))
        sheet.box(left, top + tall - height, width, height, ACCENT if weight == heaviest else PALE)
        below = sheet.text(left, top + tall + 4, shown, 26)
        sheet.text(left, below, percent(weight), 18, MUTED, width=99)
        left += width + 16
