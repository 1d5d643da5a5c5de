"""Calls CMake with the user's torch and nvcc. CMakeLists.txt describes the build."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
CUDA_LIBRARY = "libcuda_kernels.so"
# pip's build isolation takes the user's packages off sys.path, but sysconfig still names them.
PACKAGES = [sysconfig.get_path("platlib"), *sys.path]


def find_torch() -> Path | None:
    spec = PathFinder.find_spec("torch", PACKAGES)
    return Path(spec.origin).parent if spec and spec.origin else None


def find_nvcc(torch: Path) -> str | None:
    """The compiler to build CUDA with: a toolkit's, or that of NVIDIA's wheels beside torch."""
    if os.environ.get("RSVQA_CUDA") == "0":
        return None
    folders = [Path(os.environ["CUDA_HOME"], "bin")] if "CUDA_HOME" in os.environ else []
    folders += [*os.get_exec_path(), "/usr/local/cuda/bin", *torch.parent.glob("nvidia/cu*/bin")]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(map(str, folders)))
    usable = nvcc if runpy.run_path(str(torch / "version.py"))["cuda"] else None
    if os.environ.get("RSVQA_CUDA") == "1" and not usable:
        sys.exit("RSVQA_CUDA=1 needs nvcc and a CUDA build of torch")
    return usable


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import pybind11

        torch = find_torch()
        if torch is None:
            sys.exit("install torch first, or leave out --no-build-isolation")
        nvcc = find_nvcc(torch)
        # A folder that lasts, so that an editable install rebuilds only what changed.
        folder = ROOT / "build" / f"cmake-{sys.implementation.cache_tag}"
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": folder,
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja"),
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "TORCH_DIR": torch,
            "RSVQA_CUDA": "ON" if nvcc else "OFF",
            **({"CMAKE_CUDA_COMPILER": nvcc} if nvcc else {}),
        }
        if nvcc:  # that of NVIDIA's wheels looks for its libraries in lib64, and they lie in lib
            folders = [str(Path(nvcc).parents[1] / "lib"), os.environ.get("LIBRARY_PATH")]
            os.environ["LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-GNinja", *definitions], check=True)
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
        subprocess.run(["cmake", "--build", folder, "--parallel", jobs], check=True)

        module = Path(self.get_ext_fullpath(extension.name))
        module.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / module.name, module)
        if nvcc:
            shutil.copy(folder / CUDA_LIBRARY, module.parent)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for library in Path(self.build_lib).glob(f"rsvqa_ext/{CUDA_LIBRARY}"):
            self.copy_file(str(library), str(ROOT / "rsvqa_ext"))


setup(
    ext_modules=[Extension("rsvqa_ext._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    setup_requires=[] if find_torch() else ["torch>=2.11"],
)
