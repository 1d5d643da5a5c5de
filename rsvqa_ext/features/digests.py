"""Digests of settings and of weights, from which the cache's keys are made."""

import hashlib
from collections.abc import Iterable

import msgspec
import torch
from torch import Tensor, nn


def digest(*parts: object) -> str:
    """A digest of values that MessagePack can encode."""
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]


def weights_digest(module: nn.Module) -> str:
    """Of the values alone: a library may rename or reorder its weights between releases."""
    return tensors_digest(module.state_dict().values())


def tensors_digest(tensors: Iterable[Tensor]) -> str:
    """Of the floating-point ones, in any order."""
    weights = (tensor for tensor in tensors if tensor.is_floating_point())
    as_bytes = (tensor.reshape(-1).view(torch.uint8).numpy().data for tensor in weights)
    return digest(sorted(hashlib.sha256(content).digest() for content in as_bytes))
