import ctypes
import platform

import pytest
import torch

from benchmarks.racing import Race
from rsvqa_ext.ops.backend import build_info

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def pytest_addoption(parser):
    parser.addoption(
        "--compile",
        choices=["none", "papers", "all"],
        default="papers",
        help="the shapes at which torch.compile is among the contenders",
    )


def pytest_configure():
    # Page faults on fresh memory would distort single timings, so every contender reuses the heap.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def pytest_benchmark_update_machine_info(machine_info):
    del machine_info["node"]
    machine_info["rsvqa"] = build_info() | {
        "torch": str(torch.__version__),
        "torch_isa": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }


def pytest_terminal_summary(terminalreporter):
    if Race.lines:
        terminalreporter.section("against the fastest stock form")
        terminalreporter.line("\n".join(Race.lines))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def race(benchmark, device):
    torch.manual_seed(0)
    return Race(benchmark, device)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RSVQA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
