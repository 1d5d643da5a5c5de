"""The op tests on the AVX-512 kernels' source, for machines that lack those instructions."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
COMPILER = ["g++", "-std=c++20", "-O1", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
MACROS = {"avx512": ["-D__AVX512F__"], "avx512_bf16": ["-D__AVX512F__", "-D__AVX512BF16__"]}


@pytest.mark.release
@pytest.mark.parametrize("isa", MACROS)
def test_the_op_tests_pass(isa, tmp_path):
    flags = [*MACROS[isa], f"-DRSVQA_ISA={isa}", "-include", HERE / "instructions.h", "-Wno-psabi"]

    def compile(source):
        result = tmp_path / f"{source.stem}.o"
        command = [*COMPILER, *flags, f"-I{ROOT / 'csrc'}", "-c", source, "-o", result]
        subprocess.run(command, check=True)
        return result

    sources = [path for path in (ROOT / "csrc/cpu").glob("*.cpp") if path.stem != "isa"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile, [*sources, HERE / "export.cpp"]))
    subprocess.run(["g++", "-shared", *objects, "-o", tmp_path / "kernels.so"], check=True)

    environment = os.environ | {"RSVQA_CPU_KERNELS": str(tmp_path / "kernels.so")}
    command = [sys.executable, "-m", "pytest", "-q", "python_tests/ops"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
