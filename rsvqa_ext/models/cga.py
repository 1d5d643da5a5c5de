"""Cross-modal global attention."""

from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.models.linear import Linear
from rsvqa_ext.models.readout import Readout


class GlobalAttention(nn.Module):
    """CGA: the question guides attention over every location (Yuan et al. 2022, eq. 2 and 3)."""

    def __init__(self, channels: int, readout: Readout, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.query = Linear(channels, channels)
        self.value = Linear(channels, channels)
        self.readout = readout
        self.width = readout.width

    def forward(self, features: Tensor, keys: Tensor, guide: Tensor, index: Tensor) -> Tensor:
        """`features`, `keys`: (images, locations, channels). `guide`: (questions, channels)."""
        readout = self.readout
        values = readout.project(self.value(features))
        attended = ops.cross_modal_attention(
            keys, values, guide, *self._query(), index=index, pool=readout.pools
        )
        residual = readout.collapse(readout.project(features)).index_select(0, index)
        return attended.flatten(1) + residual  # (questions, width)

    def weights(self, keys: Tensor, guide: Tensor, index: Tensor) -> Tensor:
        """The attention that each location receives on average: (questions, locations)."""
        return ops.mean_attention(keys, guide, *self._query(), index=index)

    def _query(self) -> tuple[Tensor, Tensor]:
        return self.gain * self.query.weight, self.query.bias
