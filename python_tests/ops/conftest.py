"""One set of tests for every back end: the `device` and `dtype` fixtures run through them."""

import ctypes
import os
import platform

import pytest
import torch

from python_tests.ops.cases import EMULATED
from rsvqa_ext import _C
from rsvqa_ext.ops import backend

# A library of kernels to test in place of the built-in CPU ones.
LIBRARY = os.environ.get("RSVQA_EMULATION") or os.environ.get("RSVQA_CPU_KERNELS")
M_PERTURB = -6


@pytest.fixture(params=["emulated"] if LIBRARY else [*backend.cpu_isas(), "cuda"])
def device(request):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        assert backend.HAS_CUDA_KERNELS, "there is a GPU, but the CUDA kernels were not built"
        yield "cuda"
        return
    before = backend.build_info()["cpu_isa"]
    if LIBRARY:
        _C.load_backend("cpu", LIBRARY)
    else:
        backend.use_cpu_isa(request.param)
    yield "cpu"
    backend.use_cpu_isa(before)


@pytest.fixture(params=["cpu", "cuda"])
def any_device(request):
    """For tests of the layers above the kernels, to which the instruction set is nothing."""
    if LIBRARY:
        pytest.skip("does not depend on the kernels")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(params=["float32", "bfloat16", "float16", "float64"])
def dtype(request, device):
    if request.param == "float16" and not (device == "cuda" or EMULATED):
        pytest.skip("float16 is for CUDA")
    return getattr(torch, request.param)


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """glibc fills fresh memory with NaN, so that an element left unwritten shows."""
    torch.manual_seed(0)
    perturb = ctypes.CDLL(None).mallopt if platform.libc_ver()[0] == "glibc" else max
    perturb(M_PERTURB, 256)
    yield
    perturb(M_PERTURB, 0)
