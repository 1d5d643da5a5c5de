"""Showing imagery: brightening dark scenes, and packing pictures into a page."""

import base64
import io

import numpy as np
from PIL import Image

DARK = 100  # a median level, of 255
MAX_GAIN = 4.0
GAMMA = 0.85


def for_display(image: Image.Image, side: int) -> tuple[Image.Image, bool]:
    """The image with its longer side at `side` pixels, and whether it was brightened."""
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    sample = np.asarray(image.resize((128, 128), Image.Resampling.NEAREST))
    data = sample[sample.any(2)]  # black is nodata
    dark = bool(data.size and np.median(data) < DARK)
    if dark:
        # Haze lifts each band's darkest level by its own amount. One gain keeps the hues.
        black = 0.85 * np.percentile(data, 1, axis=0)
        white = max(np.percentile(data - black, 99), 255 / MAX_GAIN)
        levels = ((np.arange(256) - black[:, None]) / white).clip(0, 1) ** GAMMA
        image = image.point(np.rint(255 * levels).astype(int).ravel().tolist())
    return image.resize(size, Image.Resampling.BICUBIC), dark


def encode(image: Image.Image, format: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def data_url(content: Image.Image | bytes, media_type: str = "image/jpeg") -> str:
    """An address that holds the content itself. A picture goes in as JPEG."""
    if isinstance(content, Image.Image):
        content = encode(content, "JPEG", quality=88, subsampling=0)
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def percent(share: float) -> str:
    """Never 0% or 100% for what is only nearly so."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"
