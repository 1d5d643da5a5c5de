"""The panels of an explanation, which the PNG and the web page both show."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageColor, ImageDraw

from rsvqa_ext import ops
from rsvqa_ext.apps.drawing.display import for_display, percent
from rsvqa_ext.apps.drawing.palette import BOXES, FAINT, HEAT, INK
from rsvqa_ext.apps.drawing.sheet import font
from rsvqa_ext.data import Picture
from rsvqa_ext.inference.explaining import Array, Explained

SIDE = 432
LINE = 4
MOST_REGIONS = 3
# The scale reaches at least this many times an even share, so that even attention looks even.
LEAST_PEAK = 1.5


class Panel(NamedTuple):
    title: str
    image: Image.Image
    caption: str


def image_panel(picture: Picture) -> Panel:
    image, brightened = for_display(Image.fromarray(picture.rgb), SIDE)
    metres = picture.extent.metres if picture.extent else None
    facts = [f"{_length(metres[1])} across."] if metres else []
    facts += ["Brightened for display."] if brightened else []
    return Panel("The image", image, " ".join(facts))


def draw_panels(explained: Explained) -> list[Panel]:
    """The image first, then a panel for each thing that the model can show."""
    panels = [first := image_panel(explained.picture)]
    if explained.grid is not None:
        panels.append(_attention(first.image, explained.grid))
    if explained.crops is not None:
        numbers = [str(number + 1) for number in range(len(explained.crops))]
        caption = f"{first.caption} The model chose the boxes for this question.".strip()
        panels[0] = Panel(first.title, _boxed(first.image, explained.crops, numbers), caption)
        cuts = cut_crops(first.image, explained.crops)
        panels += map(_crop, range(len(cuts)), cuts, explained.crops)
    if explained.regions is not None and explained.region_weights is not None:
        panels.append(_regions(first.image, explained.regions, explained.region_weights))
    return panels


def cut_crops(image: Image.Image, boxes: Array) -> list[Image.Image]:
    """Each box at the image's size, cut as CST cuts the map. Outside the image it is grey."""
    low, high = torch.from_numpy(boxes).split(2, dim=1)
    theta = torch.cat([torch.diag_embed(high - low), (low + high - 1)[..., None]], dim=2)
    grey = torch.tensor(ImageColor.getrgb(FAINT), dtype=torch.float32)
    source = (torch.from_numpy(np.array(image)) - grey).permute(2, 0, 1)[None]
    cuts = ops.affine_sample(source, theta, index=torch.zeros(len(boxes), dtype=torch.int64))
    levels = (cuts.permute(0, 2, 3, 1) + grey).round().clamp(0, 255).byte()
    return [Image.fromarray(cut) for cut in levels.contiguous().numpy()]


def _attention(image: Image.Image, grid: Array) -> Panel:
    shares = grid * grid.size  # 1 everywhere is even
    heat = (shares - shares.min()) / (max(shares.max(), LEAST_PEAK) - shares.min())
    smooth = Image.fromarray(heat.astype(np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    colours = Image.fromarray(HEAT(0.08 + 0.87 * np.asarray(smooth).clip(0, 1), bytes=True))
    overlay = Image.blend(image.convert("L").convert("RGB"), colours.convert("RGB"), 0.6)
    caption = (
        "Its attention was spread almost evenly."
        if _even(grid)
        else f"Brighter means more attention: up to {shares.max():.1f} times an even share."
    )
    return Panel("Where the model looked", overlay, caption)


def _even(weights: Array) -> bool:
    return bool(weights.max() < LEAST_PEAK * weights.min())


def _crop(number: int, cut: Image.Image, box: Array) -> Panel:
    ImageDraw.Draw(cut).rectangle((0, 0, cut.width - 1, cut.height - 1), None, _colour(number), 6)
    caption = f"Holds {percent(_held(box))} of the image."
    if not _held(box):
        caption = "The model put this box outside the image."
    elif np.abs(box.clip(0, 1) - box).max() > 0.005:
        caption += " The grey part lies past its edge."
    return Panel(f"Box {number + 1}, cut out", cut, caption)


def _held(box: Array) -> float:
    inside = box.clip(0, 1)
    return float(np.prod(inside[2:] - inside[:2]))


def _regions(image: Image.Image, boxes: Array, weights: Array) -> Panel:
    best = np.argsort(-weights, kind="stable")[:MOST_REGIONS]
    labels = [percent(float(weight)) for weight in weights[best]]
    caption = f"The top {len(best)} of {len(boxes)} regions, each with its share of the weight."
    if len(boxes) > 1 and _even(weights):
        caption += " All weigh about the same."
    return Panel(
        "Regions that it relied on",
        _boxed(image, boxes[best], labels),
        caption if len(boxes) else "No region was found in this image.",
    )


def _boxed(image: Image.Image, boxes: Array, labels: list[str]) -> Image.Image:
    boxed, face = image.copy(), font(20, bold=True)
    pen, tags = ImageDraw.Draw(boxed), {}
    for number, box in enumerate(boxes):
        if not _held(box):
            continue
        # Each box keeps its own distance from the image's edge, so that none hides another there.
        size = np.tile(image.size, 2) - 1
        inset = np.minimum(number * LINE, size // 2)
        left, top, right, bottom = np.rint(box * size).clip(inset, size - inset).tolist()
        pen.rectangle((left, top, right, bottom), None, _colour(number), LINE)
        width, height = face.getlength(labels[number]) + 14, 28
        x = max(0, min(right - width if number % 2 else left, image.width - width))
        y = max(0, min(bottom - height if number % 4 > 1 else top, image.height - height))
        tags[number] = x, y, x + width, y + height
    for number, (left, top, right, bottom) in tags.items():
        pen.rectangle((left, top, right, bottom), _colour(number))
        pen.text(((left + right) / 2, (top + bottom) / 2), labels[number], INK, face, "mm")
    return boxed


def _colour(number: int) -> str:
    return BOXES[number % len(BOXES)]


def _length(metres: float) -> str:
    return f"{metres / 1000:,.1f} km" if metres >= 1000 else f"{metres:.0f} m"
