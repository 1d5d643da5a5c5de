"""scripts/gpu-check.sh's own logic, with stand-ins for Python and compute-sanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-check.sh"
STAND_IN = """#!/bin/bash
echo "for ${TORCH_CUDA_ARCH_LIST:-any}: $*"
[[ $* == *"$FAILING"* ]] && exit 1
[[ $1 == -c ]] && echo 8.6
[[ $3 == train ]] && mkdir "$5" && touch "$5/metrics.jsonl"
exit 0
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA builds are for Linux")


def gpu_check(folder, failing):
    """The exit status, and each step's verdict."""
    for name in ["python", "compute-sanitizer"]:
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)
    settings = {"PYTHON": "./python", "PATH": f"{folder}:{os.environ['PATH']}", "FAILING": failing}
    run = subprocess.run([SCRIPT, "my logs"], cwd=folder, env=os.environ | settings)
    lines = (folder / "my logs/summary.txt").read_text().splitlines()
    return run.returncode, dict(line.split()[:2] for line in lines)


def test_it_builds_for_the_gpu_present_and_keeps_the_records(tmp_path):
    status, verdicts = gpu_check(tmp_path, "nothing")
    assert (status, set(verdicts.values())) == (0, {"passed"})
    assert (tmp_path / "my logs/build.log").read_text().startswith("for 8.6: -m pip install")
    assert (tmp_path / "my logs/easy2hard.jsonl").exists()


@pytest.mark.parametrize(
    ("failing", "step", "last"),
    [
        ("import torch", "gpu", "gpu"),
        ("pip install", "build", "build"),
        ("--tool racecheck", "racecheck", "benchmarks"),
        ("cuda_graph=true", "graph", "benchmarks"),
    ],
)
def test_a_failure_is_reported_and_stops_only_what_depends_on_it(tmp_path, failing, step, last):
    status, verdicts = gpu_check(tmp_path, failing)
    assert status == 1
    assert [name for name, verdict in verdicts.items() if verdict == "FAILED"] == [step]
    assert list(verdicts)[-1] == last
