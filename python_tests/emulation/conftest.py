import platform

import pytest

from python_tests.emulation.library import KERNELS, compile_all, compile_scheduler


@pytest.fixture(scope="session")
def scheduler(tmp_path_factory):
    if platform.system() != "Linux":
        pytest.skip("the emulation needs Linux and g++")
    return compile_scheduler(tmp_path_factory.mktemp("scheduler"))


@pytest.fixture(scope="session")
def objects(scheduler, tmp_path_factory):
    """All that the emulated library is linked from, by the name of its source."""
    sources = [*sorted(KERNELS.glob("*.cu")), KERNELS / "backend.cpp"]
    compiled = compile_all(sources, tmp_path_factory.mktemp("kernels"))
    return {path.stem: path for path in [*compiled, scheduler]}
