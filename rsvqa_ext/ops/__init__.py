"""Fused ops. `reference` has each as literal PyTorch; docs/ops.md has the contracts."""

from rsvqa_ext.ops import reference
from rsvqa_ext.ops.cross_modal import cross_modal_attention, mean_attention
from rsvqa_ext.ops.dense import linear
from rsvqa_ext.ops.locator import locate_crops
from rsvqa_ext.ops.losses import weighted_binary_cross_entropy, weighted_cross_entropy
from rsvqa_ext.ops.multi_head import attention
from rsvqa_ext.ops.recurrent import gru
from rsvqa_ext.ops.reference import WeightedLoss
from rsvqa_ext.ops.residual_norm import residual_layer_norm
from rsvqa_ext.ops.sampling import affine_pool, affine_sample

__all__ = [
    "WeightedLoss",
    "affine_pool",
    "affine_sample",
    "attention",
    "cross_modal_attention",
    "gru",
    "linear",
    "locate_crops",
    "mean_attention",
    "reference",
    "residual_layer_norm",
    "weighted_binary_cross_entropy",
    "weighted_cross_entropy",
]
