"""A backbone without weights, for generated scenes and for tests."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsvqa_ext.features.digests import weights_digest

LEVELS = 4  # of each of red, green and blue
STRIDE = 32
SAMPLES = 8  # colours a side that stand for a cell
# A small object is a sixteenth of a tile's mean. Unless it is raised above the ground that it
# lies on, a model stays at chance for thousands of updates.
CONTRAST = 48.0
POSITION = 8.0


class TinyBackbone(nn.Module):
    """Each 32-pixel cell as its colours, with those that stand out raised, then its position."""

    gains: Tensor

    mean = (0.0, 0.0, 0.0)
    std = (1.0, 1.0, 1.0)

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("gains", torch.tensor([CONTRAST, POSITION]))  # part of its identity

    def identity(self) -> str:
        return weights_digest(self)

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = (max(1, side // STRIDE) for side in self.size)
        colours = F.adaptive_avg_pool2d(images.float(), (rows * SAMPLES, columns * SAMPLES))
        levels = torch.arange(LEVELS, device=images.device)
        # A colour is shared out between the two nearest levels of each band.
        shares = (1 - (colours[..., None] * (LEVELS - 1) - levels).abs()).clamp(min=0)
        cells = shares.unflatten(3, (columns, SAMPLES)).unflatten(2, (rows, SAMPLES))
        counts = torch.einsum("nyixjr,nyixjg,nyixjb->nyxrgb", *cells.unbind(1)).flatten(3)
        centres = [(2 * torch.arange(n, device=images.device) + 1) / n - 1 for n in (columns, rows)]
        position = torch.stack(torch.meshgrid(centres, indexing="xy"), dim=2)
        histograms = counts.sqrt() / SAMPLES
        ground = histograms.flatten(1, 2).median(1).values[:, None, None]
        contrast, reach = self.gains
        content = ground + contrast * (histograms - ground).clamp(min=0)
        parts = [content, reach * position.expand(len(images), -1, -1, -1)]
        return torch.cat(parts, dim=3).permute(0, 3, 1, 2).to(images.dtype)
