"""The two ways in which a map becomes a vector.

Both are linear and act alike at every location, so they commute with attention and with sampling.
`project` therefore runs first, once per image, and the per-question work is on the narrow result.
"""

from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.models.linear import Linear

FLAT_WIDTH = 2048  # of the baseline's flattened map (Lobry et al. 2020)


class MeanReadout(nn.Module):
    """The mean over locations."""

    pools = True

    def __init__(self, channels: int, locations: int) -> None:
        super().__init__()
        self.width = channels

    def project(self, features: Tensor) -> Tensor:
        return features

    def collapse(self, projected: Tensor) -> Tensor:
        return projected.mean(1)

    def crop(self, maps: Tensor, theta: Tensor, index: Tensor) -> Tensor:
        return ops.affine_pool(maps, theta, index=index)


class FlattenReadout(nn.Module):
    """A 1x1 convolution to a few channels, then all locations side by side."""

    pools = False

    def __init__(self, channels: int, locations: int) -> None:
        super().__init__()
        # A bias would not commute with zero padding, and the next layer's bias covers it.
        self.narrow = Linear(channels, max(1, FLAT_WIDTH // locations), bias=False)
        self.width = self.narrow.out_features * locations

    def project(self, features: Tensor) -> Tensor:
        projected: Tensor = self.narrow(features)  # (images, locations, a few channels)
        return projected

    def collapse(self, projected: Tensor) -> Tensor:
        return projected.flatten(1)

    def crop(self, maps: Tensor, theta: Tensor, index: Tensor) -> Tensor:
        return ops.affine_sample(maps, theta, index=index).permute(0, 2, 3, 1).flatten(1)


Readout = MeanReadout | FlattenReadout
READOUTS: dict[str, type[Readout]] = {"mean": MeanReadout, "flatten": FlattenReadout}
