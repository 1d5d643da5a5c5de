"""Installs into new environments outside the checkout, each of which must train and answer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]
OLDEST_TORCH = "2.11"


def run(*command, **environment):
    """In a folder from which the checkout cannot be imported."""
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | environment
    return subprocess.check_output(command, cwd=Path(os.sep), env=variables, text=True)


class Environment:
    def __init__(self, folder, *packages):
        self.bin = folder / "bin"
        run(sys.executable, "-m", "venv", folder)
        if packages:
            self.install(*packages)

    def install(self, *arguments, **environment):
        run(self.bin / "pip", "uninstall", "--quiet", "--yes", "rsvqa-ext")
        run(self.bin / "pip", "install", "--quiet", "--no-cache-dir", *arguments, **environment)

    def trains_and_answers(self, folder):
        """Returns what `rsvqa info --check` prints."""
        rsvqa, cache = self.bin / "rsvqa", {"RSVQA_CACHE": str(folder / "cache")}
        settings = ["--set", "scenes=24", "--set", "epochs=2"]
        run(rsvqa, "train", "--out", folder / "run", *settings, **cache)
        image, question = next(folder.glob("cache/scenes/*/*.png")), "Is there a pond?"
        (answer,) = json.loads(
            run(rsvqa, "ask", folder / "run", image, question, "--json", **cache)
        )
        assert answer["answer"] in ("yes", "no")
        return json.loads(run(rsvqa, "info", "--check", "--json"))


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("installs"))
    shutil.rmtree(folder)  # several copies of torch


@pytest.fixture(scope="module")
def clone(work):
    run("git", "clone", "--quiet", ROOT, work / "clone")
    return work / "clone"


@pytest.fixture(scope="module")
def environment(work):
    return Environment(work / "environment")


@pytest.fixture(scope="module")
def wheel(clone, work):
    """Built where no torch is installed, with the default CUDA architectures if there is nvcc."""
    pip = Environment(work / "builder").bin / "pip"
    run(pip, "wheel", "--quiet", "--no-deps", "--wheel-dir", work, clone, TORCH_CUDA_ARCH_LIST="")
    return next(work.glob("*.whl"))


def test_from_a_wheel(wheel, environment, tmp_path):
    environment.install(wheel)
    facts = environment.trains_and_answers(tmp_path)
    if shutil.which("nvcc"):
        assert facts["cuda_architectures"] == ["sm_75", "sm_80", "sm_90", "compute_90"]


def test_the_same_wheel_on_the_oldest_torch(wheel, work, tmp_path):
    oldest = Environment(work / "oldest", f"torch=={OLDEST_TORCH}.*", wheel)
    assert oldest.trains_and_answers(tmp_path)["torch"].startswith(OLDEST_TORCH)


def test_from_an_sdist_without_cuda(clone, environment, tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, clone)
    environment.install(next(tmp_path.glob("*.tar.gz")), RSVQA_CUDA="0")
    assert environment.trains_and_answers(tmp_path)["cuda_architectures"] == []


def test_from_a_git_url_with_nvidias_nvcc_wheels(clone, environment, tmp_path):
    environment.install("torch")
    cuda = run(environment.bin / "python", "-c", "import torch; print(torch.version.cuda)").strip()
    environment.install(f"cuda-toolkit[nvcc,cccl]=={cuda}.*")
    (nvcc,) = environment.bin.parent.glob("lib/*/site-packages/nvidia/cu*/bin/nvcc")
    variables = {"CUDA_HOME": str(nvcc.parents[1]), "TORCH_CUDA_ARCH_LIST": "8.6"}
    environment.install(f"git+{clone.as_uri()}", RSVQA_CUDA="1", **variables)
    assert environment.trains_and_answers(tmp_path)["cuda_architectures"] == ["sm_86"]
