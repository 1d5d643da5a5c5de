"""A backbone without weights, for generated scenes and for tests."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEVELS = 4  # of each of red, green and blue
STRIDE = 32
SAMPLES = 8  # colours a side that stand for a cell
GAIN = 4.0  # brings the features to about the scale of a trained network's


class TinyBackbone(nn.Module):
    """Each 32-pixel cell as the square root of its colour histogram, then its position."""

    mean = (0.0, 0.0, 0.0)
    std = (1.0, 1.0, 1.0)

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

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
        parts = [GAIN * counts.sqrt() / SAMPLES, position.expand(len(images), -1, -1, -1)]
        return torch.cat(parts, dim=3).permute(0, 3, 1, 2).to(images.dtype)
