"""The models' linear layer."""

from torch import Tensor, nn

from rsvqa_ext import ops
from rsvqa_ext.ops.backend import PREFERS_OWN_LINEAR

FEWEST_ROWS = 16  # below this, packing the weights costs more than the product


class Linear(nn.Linear):
    """`nn.Linear`, on the kernels' own product on the processors where torch's is slow."""

    def forward(self, input: Tensor) -> Tensor:
        if PREFERS_OWN_LINEAR and input.numel() >= FEWEST_ROWS * self.in_features:
            return ops.linear(input, self.weight, self.bias)
        return super().forward(input)
