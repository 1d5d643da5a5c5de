"""Choosing a device, and sending small arrays to it without waiting."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsvqa_ext.errors import InputError


def devices_present() -> list[str]:
    """Every device that can be named here, the best first."""
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the best one."""
    present = devices_present()
    kinds = [device.partition(":")[0] for device in present]
    chosen = str(name or kinds[0]).lower()
    if chosen not in (*present, *kinds):
        raise InputError(f"there is no device '{name}' here; choose from {', '.join(present)}")
    return torch.device(chosen)


def send(device: torch.device, *arrays: NDArray[np.integer[Any]]) -> list[Tensor]:
    """The arrays as int64 tensors, in one copy that a GPU makes while the host goes on."""
    packed = torch.from_numpy(np.concatenate([array.ravel() for array in arrays], dtype=np.int64))
    pinned = device.type == "cuda"
    packed = (packed.pin_memory() if pinned else packed).to(device, non_blocking=pinned)
    parts = packed.split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]
