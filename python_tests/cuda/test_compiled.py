"""What the compiler made of the kernels, for every default architecture. Needs nvcc and no GPU."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"
PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(kernels CXX CUDA)
include_directories("{CSRC}")
add_subdirectory("{CSRC}/cuda" cuda)
"""
TILE_KERNELS = [
    *("attend", "attend_backward", "project_keys", "attend_to_locations"),
    *("softmax_backward", "scores_backward", "values_backward", "projection_backward"),
]

pytestmark = [
    pytest.mark.release,
    pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc"),
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def configure(folder, architectures):
    (folder / "CMakeLists.txt").write_text(PROJECT)
    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CUDA_FLAGS=-Xptxas=-v"]
    environment = os.environ | {"TORCH_CUDA_ARCH_LIST": architectures}
    run("cmake", *options, "-S", folder, "-B", folder, env=environment)


def short_names(text):
    """Turns each mangled kernel into such as `attend<__half>`."""
    return re.sub(r"void |rsvqa::cuda::|\(anonymous namespace\)::", "", run("c++filt", input=text))


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    configure(folder, "")
    return folder / "cuda/libcuda_kernels.so", run("cmake", "--build", folder)


@pytest.fixture(scope="module")
def cuobjdump():
    """From the toolkit, or else from Triton, which CUDA builds of torch depend on."""
    if not (program := shutil.which("cuobjdump")):
        program = (
            Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin/cuobjdump"
        )
    return lambda *arguments: run(program, *arguments, env={"PATH": str(Path(program).parent)})


def test_the_library_holds_the_architectures_that_it_names(build, cuobjdump):
    path, log = build
    backend = ctypes.CDLL(path).rsvqa_backend
    backend.restype = ctypes.POINTER(ctypes.c_char_p)
    assert backend()[0] == b"sm_75 sm_80 sm_90 compute_90"
    assert set(re.findall(r"sm_\d+", cuobjdump("--list-elf", path))) == {"sm_75", "sm_80", "sm_90"}
    assert set(re.findall(r"sm_\d+", cuobjdump("--list-ptx", path))) == {"sm_90"}
    assert "warning" not in log


def test_the_library_keeps_its_runtime_to_itself(build):
    assert run("nm", "-Dj", "--defined-only", build[0]).split() == ["rsvqa_backend"]
    assert "libcuda" not in run("ldd", build[0])


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_tuned_kernels_stay_in_registers(build, architecture):
    pattern = rf"entry function '([^(]+).*' for '{architecture}'\n.*\n *(\d+) bytes stack frame"
    stacks = dict(re.findall(pattern, short_names(build[1])))  # spills go to the stack
    assert {f"{name}<float>" for name in TILE_KERNELS} < stacks.keys()
    assert not {name: size for name, size in stacks.items() if int(size) and "double" not in name}


@pytest.fixture(scope="module", params=["sm_75", "sm_80", "sm_90"])
def disassembly(request, build, cuobjdump):
    """The architecture, and each kernel's instructions."""
    listing = short_names(cuobjdump("--dump-sass", "-arch", request.param, build[0]))
    return request.param, {code.split("(")[0]: code for code in listing.split("Function : ")[1:]}


def test_half_precision_products_and_no_others_use_tensor_cores(disassembly):
    architecture, kernels = disassembly
    dtypes = ["__half"] if architecture == "sm_75" else ["__half", "__nv_bfloat16"]
    expected = {f"{name}<{dtype}>" for name in TILE_KERNELS for dtype in dtypes}
    assert {name for name, code in kernels.items() if "HMMA" in code} == expected
    for name in expected:
        assert "LDG.E.128" in kernels[name]
        # The emulation cannot run the inline PTX that loads bfloat16; float16's loads vouch for it.
        twin = kernels[name.replace("__nv_bfloat16", "__half")]
        assert matrix_loads(kernels[name]) == matrix_loads(twin) != []


def matrix_loads(code):
    return sorted(re.findall(r"LDSM\S*", code))


def test_no_sum_is_made_with_floating_point_atomics(disassembly):
    atomics = set(re.findall(r"\b(?:ATOM|RED)\S*", "".join(disassembly[1].values())))
    assert atomics
    assert not [name for name in atomics if re.search(r"F(16|32|64)", name)]


def test_the_environment_chooses_the_architectures(tmp_path):
    configure(tmp_path, "8.6;9.0a  12.0+PTX")
    commands = (tmp_path / "build.ninja").read_text()
    targets = set(re.findall(r"code=\[(\w+)\]", commands))
    assert targets == {"sm_86", "sm_90a", "sm_120", "compute_120"}
    with pytest.raises(AssertionError, match="TORCH_CUDA_ARCH_LIST has 'sm_86'"):
        configure(tmp_path, "sm_86")
