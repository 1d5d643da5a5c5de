"""Boxes, as (left, top, right, bottom) from 0 to 1, and the features under them."""

import torch
from torch import Tensor

from rsvqa_ext import ops


def pyramid_boxes(levels: tuple[int, ...]) -> Tensor:
    """For each level `n`, the cells of an n by n grid, row by row."""
    return torch.tensor(
        [
            [column / side, row / side, (column + 1) / side, (row + 1) / side]
            for side in levels
            for row in range(side)
            for column in range(side)
        ]
    )


def best_boxes(boxes: Tensor, scores: Tensor, min_score: float, most: int) -> Tensor:
    """The boxes that score above `min_score`, best first."""
    order = scores.argsort(descending=True, stable=True)[:most]
    return boxes[order[scores[order] > min_score]].clamp(0, 1)


def pool_boxes(image_map: Tensor, boxes: Tensor) -> Tensor:
    """The mean of one (channels, height, width) map over each box: (boxes, channels)."""
    low, high = boxes.split(2, dim=1)
    theta = torch.cat([torch.diag_embed(high - low), (low + high - 1)[..., None]], dim=2)
    index = torch.zeros(len(boxes), dtype=torch.int64, device=boxes.device)
    # Zero padding would dim the boxes that touch an edge.
    return ops.affine_pool(image_map[None], theta, index=index, padding_mode="border")
