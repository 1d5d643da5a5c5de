"""The cross-modal spatial transformer."""

import math

import torch
from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.models.readout import Readout

# The crops start as overlapping windows around the centre, so that they differ from the first step
# and no sample sits on a kink of bilinear interpolation, as all do at the identity.
START_SCALE = 0.7
START_OFFSET = 0.35


class SpatialTransformer(nn.Module):
    """CST: the question chooses a few crops of the map (Yuan et al. 2022, eq. 4 to 7)."""

    def __init__(
        self, map_shape: tuple[int, int, int], crops: int, readout: Readout, gain: float
    ) -> None:
        super().__init__()
        channels, height, width = map_shape
        self.map_size, self.gain = (height, width), gain
        self.weight = nn.Parameter(torch.zeros(crops, 4, height * width, channels // crops))
        self.bias = nn.Parameter(_starting_crops(crops))
        self.readout = readout
        self.width = crops * readout.width

    def locate(self, keys: Tensor, guide: Tensor, index: Tensor) -> Tensor:
        """Each crop's affine map, (questions, crops, 2, 3): equations 4 to 6."""
        # A mean over the locations, not a sum. Adam moves all the weights alike at first, and one
        # step would throw a crop off the map, from where no gradient brings it back.
        weight = self.weight * (self.gain / keys.shape[1])
        located = ops.locate_crops(keys, guide, weight, self.bias, index=index)
        scale, shift = located.split(2, dim=2)
        return torch.cat([torch.diag_embed(scale), shift[..., None]], dim=3)

    def boxes(self, keys: Tensor, guide: Tensor, index: Tensor) -> Tensor:
        """Each crop as left, top, right, bottom, (questions, crops, 4); the map spans 0 to 1."""
        theta = self.locate(keys, guide, index)
        centre, reach = (theta[..., 2] + 1) / 2, theta.diagonal(dim1=2, dim2=3).abs() / 2
        return torch.cat([centre - reach, centre + reach], dim=2)

    def forward(self, features: Tensor, keys: Tensor, guide: Tensor, index: Tensor) -> Tensor:
        """`features`, `keys`: (images, locations, channels). `guide`: (questions, channels)."""
        theta = self.locate(keys, guide, index)
        maps = self.readout.project(features).unflatten(1, self.map_size).permute(0, 3, 1, 2)
        crop_index = index[:, None].expand(theta.shape[:2]).flatten()
        crops = self.readout.crop(maps, theta.flatten(0, 1), crop_index)  # equation 7
        return crops.reshape(-1, self.width)


def _starting_crops(crops: int) -> Tensor:
    """(crops, 4) as scale x, scale y, shift x, shift y; the first lies to the top left."""
    angle = math.pi * (1.25 + 2 * torch.arange(crops) / crops)
    scale = torch.full((crops,), START_SCALE)
    return torch.stack([scale, scale, START_OFFSET * angle.cos(), START_OFFSET * angle.sin()], 1)
