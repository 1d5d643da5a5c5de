"""Dropout for the layers that no fused op covers."""

import math

import torch
from torch import Tensor, nn

LEVELS = 1 << 16


class Dropout(nn.Dropout):
    """On the CPU, one 64-bit draw decides four elements, which is a few times faster than torch's.

    The probability is rounded down to a multiple of 2^-16 there.
    """

    def forward(self, input: Tensor) -> Tensor:
        dropped = int(self.p * LEVELS)
        if not (self.training and input.is_cpu and 0 < dropped < LEVELS):
            return super().forward(input)
        draws = torch.randint(-(2**63), 2**63 - 1, (math.ceil(input.numel() / 4),), device="cpu")
        levels = draws.view(torch.int16)[: input.numel()].view(input.shape)
        kept = levels.ge_(dropped - LEVELS // 2).to(input.dtype)
        return input * kept.mul_(LEVELS / (LEVELS - dropped))
