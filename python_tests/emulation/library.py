"""Builds the CUDA sources as C++ under the sanitizers, and runs the op tests on the result."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
KERNELS = ROOT / "csrc/cuda"
ORDERS = ["ascending", "descending"]

COMPILER = [
    *("g++", "-std=c++17", "-g1", "-march=native", "-fPIC", "-fvisibility=hidden"),
    *("-fno-strict-aliasing", "-fcf-protection=none", "-Wall", "-Wno-unknown-pragmas"),
    f"-I{HERE / 'include'}",
    '-DRSVQA_ARCHITECTURES="emulation"',
]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
ASAN_OPTIONS = [
    *("detect_leaks=0", "malloc_context_size=0", "quarantine_size_mb=16"),
    *("malloc_fill_byte=255", f"max_malloc_fill_size={2**30}"),  # fresh memory holds NaN
]


def compile_kernels(source, folder, *flags):
    """`source` lies in a folder of csrc, or of a copy of it."""
    result = folder / f"{source.stem}.o"
    flags = ["-O1", *SANITIZERS, f"-I{source.parents[1]}", *flags, "-xc++"]
    subprocess.run([*COMPILER, *flags, "-c", source, "-o", result], check=True)
    return result


def compile_all(sources, folder, *flags):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda source: compile_kernels(source, folder, *flags), sources))


def compile_scheduler(folder):
    result = folder / "scheduler.o"
    subprocess.run([*COMPILER, "-O3", "-c", HERE / "scheduler.cpp", "-o", result], check=True)
    return result


def link(objects, result, *flags):
    subprocess.run([*COMPILER, *SANITIZERS, *flags, *objects, "-o", result], check=True)
    return result


def sanitizer_runtime():
    """What Python must preload. ASan needs libstdc++ at once, to follow exceptions."""
    commands = [["g++", f"-print-file-name={name}.so"] for name in ["libasan", "libstdc++"]]
    return " ".join(subprocess.check_output(command, text=True).strip() for command in commands)


def run_op_tests(library, order, *arguments):
    environment = {
        "RSVQA_EMULATION": str(library),
        "RSVQA_WARP_ORDER": order,
        "LD_PRELOAD": sanitizer_runtime(),
        "ASAN_OPTIONS": ":".join(ASAN_OPTIONS),
        "OMP_NUM_THREADS": "1",
    }
    # A sanitizer ends the process, so its report must not wait in pytest's own capture.
    pytest = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider"]
    return subprocess.run(
        [*pytest, "python_tests/ops", *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
