"""Loads the kernels, and says which tensors they serve."""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rsvqa_ext import _C

CUDA_LIBRARY = Path(_C.__file__).with_name("libcuda_kernels.so")
HAS_CUDA_KERNELS = _C.built_with_cuda and torch.version.cuda is not None
PREFERS_OWN_LINEAR = _C.prefers_own_linear
REBUILD = (
    "To compile them, put nvcc on PATH or install NVIDIA's wheels with "
    f"`pip install 'cuda-toolkit[nvcc,cccl]=={torch.version.cuda}.*'`, then reinstall rsvqa-ext "
    "from source with `RSVQA_CUDA=1 pip install --force-reinstall --no-deps --no-cache-dir`."
)


def cpu_isas() -> list[str]:
    """The instruction sets that this machine can run the kernels on, slowest first."""
    return _C.cpu_isas()


def use_cpu_isa(name: str) -> None:
    """Runs the CPU kernels on one of `cpu_isas()` from now on."""
    if name not in cpu_isas():
        raise ValueError(f"RSVQA_CPU_ISA must be one of {', '.join(cpu_isas())} here, not {name!r}")
    _C.use_cpu_isa(cpu_isas().index(name))


def build_info() -> dict[str, Any]:
    """What was compiled, and what is in use."""
    return {
        "compiler": _C.compiler,
        "cpu_isa": _C.backend_name("cpu"),
        "cpu_isas": cpu_isas(),
        "cuda_architectures": (_C.backend_name("cuda") or "").split(),
    }


def has_kernels(tensor: Tensor) -> bool:
    """Whether kernels serve this tensor's device. Warns, once, of a device that has none."""
    if tensor.is_cpu or (tensor.is_cuda and HAS_CUDA_KERNELS):
        return True
    if not torch.compiler.is_compiling():  # a warning would break the graph
        _warn_once(tensor.device.type)
    return False


@cache
def _warn_once(device: str) -> None:
    warnings.warn(
        f"rsvqa-ext has no kernels for {device} tensors, and runs its slower PyTorch references."
        + (f" {REBUILD}" if device == "cuda" else ""),
        stacklevel=4,
    )


if HAS_CUDA_KERNELS:
    _C.load_backend("cuda", str(CUDA_LIBRARY))
if os.environ.get("RSVQA_CPU_ISA"):
    use_cpu_isa(os.environ["RSVQA_CPU_ISA"].lower())
