"""The emulation refuses what a GPU would refuse, and shows what a GPU might hide."""

import os
import subprocess

import pytest

from python_tests.emulation.library import HERE, compile_kernels, link


@pytest.fixture(scope="module")
def faulty(scheduler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    return link([compile_kernels(HERE / "faulty.cu", folder), scheduler], folder / "faulty")


@pytest.mark.parametrize(
    ("fault", "order", "expected"),
    [
        ("none", "ascending", "result: 33 1"),
        ("none", "descending", "result: 33 1"),
        ("no barrier", "ascending", "result: nan 1"),
        ("no barrier", "descending", "result: 33 nan"),
        ("lane leaves", "ascending", "all lanes must reach"),
        ("warp leaves", "ascending", "all warps must reach"),
        ("shared overrun", "ascending", "AddressSanitizer: use-after-poison"),
        ("global overrun", "ascending", "AddressSanitizer: heap-buffer-overflow"),
        ("misaligned", "ascending", "misaligned address"),
        ("fragment stride", "ascending", "wmma needs"),
        ("empty grid", "ascending", "invalid configuration argument"),
        ("large grid", "ascending", "invalid configuration argument"),
        ("large block", "ascending", "invalid configuration argument"),
        ("large shared", "ascending", "invalid argument"),
    ],
)
def test_a_fault_shows(faulty, fault, order, expected):
    environment = os.environ | {"RSVQA_WARP_ORDER": order, "ASAN_OPTIONS": "detect_leaks=0"}
    run = subprocess.run([faulty, fault], env=environment, capture_output=True, text=True)
    assert expected in run.stdout + run.stderr
