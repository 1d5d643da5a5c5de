"""A map's preview: the scene, and beside it each question's answers in colour."""

from collections import Counter

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from rsvqa_ext.apps.drawing.display import for_display, percent
from rsvqa_ext.apps.drawing.palette import MUTED, SERIES, answer_colours
from rsvqa_ext.apps.drawing.sheet import GAP, MARGIN, Sheet
from rsvqa_ext.inference.mapping import SceneMap

SIDE = 640
COLUMNS = 3
MOST_QUESTIONS = 11
OTHER = "#c3cad1"
OPACITY = 0.62
RULED = 12  # pixels; smaller tiles get no lines between them


def draw_preview(scene_map: SceneMap) -> Image.Image:
    questions = scene_map.questions[:MOST_QUESTIONS]
    columns = 2 if len(questions) in (1, 3) else COLUMNS
    sheet = Sheet(2 * MARGIN + columns * (SIDE + GAP) - GAP)
    top = sheet.text(MARGIN, MARGIN - 8, scene_map.scene.name, 36, bold=True)
    sheet.text(MARGIN, top + 4, f"{scene_map.summary}.", 21, MUTED, lines=3)
    scene, brightened = for_display(scene_map.overview, SIDE)
    titles = ["The scene", *questions]
    for start in range(0, len(titles), columns):
        row = list(enumerate(titles))[start : start + columns]
        lefts, top = range(MARGIN, sheet.width, SIDE + GAP), sheet.bottom + 32
        for left, (_, title) in zip(lefts, row, strict=False):
            sheet.text(left, top, title, 24, bold=True, width=SIDE, lines=3)
        top = sheet.bottom + 8
        for left, (number, _) in zip(lefts, row, strict=False):
            if number:
                _answers(sheet, left, top, scene, scene_map, number - 1)
                continue
            below = sheet.picture(left, top, scene)
            sheet.text(left, below + 12, "Brightened for display." if brightened else "", 21, MUTED)
    if hidden := len(scene_map.questions) - len(questions):
        remark = f"The GeoJSON file has {hidden:,} more question(s)."
        sheet.text(MARGIN, sheet.bottom + 24, remark, 21, MUTED)
    return sheet.finish()


def _answers(
    sheet: Sheet, left: int, top: int, scene: Image.Image, scene_map: SceneMap, question: int
) -> None:
    answers = [tile.answers[question].answer for tile in scene_map.tiles]
    counts = Counter(answers)
    colours = answer_colours([answer for answer, _ in counts.most_common(len(SERIES))])
    top = sheet.picture(
        left, top, _tinted(scene, scene_map, [colours.get(a, OTHER) for a in answers])
    )
    legend = [(answer, colour, counts[answer]) for answer, colour in colours.items()]
    if others := len(answers) - sum(count for _, _, count in legend):
        legend.append(("other answers", OTHER, others))
    top += 8
    for answer, colour, count in legend:
        sheet.box(left, top + 7, 22, 22, colour)
        amount = f"{count:,} tile{'s' * (count != 1)}, {percent(count / len(answers))}"
        sheet.text(left + SIDE - 250, top + 4, amount, 21, MUTED, width=250)
        top = sheet.text(left + 34, top + 4, answer or "-", 21, width=SIDE - 300)


def _tinted(scene: Image.Image, scene_map: SceneMap, colours: list[str]) -> Image.Image:
    """Tiles that were left out stay grey."""
    tint = Image.new("RGBA", scene.size)
    pen = ImageDraw.Draw(tint)
    height, width = np.divide(scene.size[::-1], scene_map.span).tolist()
    line = (255, 255, 255, 120) if min(height, width) >= RULED else None
    for tile, colour in zip(scene_map.tiles, colours, strict=True):
        left, top = tile.column * width, tile.row * height
        fill = (*ImageColor.getrgb(colour), round(255 * OPACITY))
        pen.rectangle([round(at) for at in (left, top, left + width, top + height)], fill, line)
    return Image.alpha_composite(scene.convert("L").convert("RGBA"), tint).convert("RGB")
