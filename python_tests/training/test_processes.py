"""Several processes give the result of one."""

import os
import socket
import subprocess
import sys

import pytest

from python_tests.training import cases, workers
from rsvqa_ext.runs import Run

UNEVEN = cases.STEADY | {"batch_size": 37}
CASES = {
    "uneven": {"settings": UNEVEN},
    "accumulated": {"settings": UNEVEN | {"accumulation": 3}},
    "jgrcan": {"settings": UNEVEN, "recipe": "jgrcan"},
    # In every update, one of the processes has no question.
    "idle": {"settings": UNEVEN | {"scenes": 3, "batch_size": 1, "epochs": 2}},
    "question-only": {"settings": UNEVEN, "recipe": "question-only"},
}


@pytest.fixture(scope="module")
def pair(processes, tmp_path_factory):
    """The folder of what two processes trained, and what each was told about every job."""
    folder = tmp_path_factory.mktemp("pair")
    constant = UNEVEN | {"schedule": "constant", "ramp": 0}
    cases.train(folder / "resumed", constant | {"epochs": 2})
    jobs = {name: {"out": folder / name, **case} for name, case in CASES.items()}
    jobs["resumed"] = {"out": folder / "resumed", "settings": constant, "resume": True}
    jobs["again"] = jobs["uneven"]
    results = processes.Queue()
    # The cache is empty, so the processes also write the scenes and extract them together.
    both = [
        processes.Process(
            target=workers.train_in_group,
            args=(str(folder / "cache"), folder / "store", rank, 2, list(jobs.values()), results),
            daemon=True,
        )
        for rank in range(2)
    ]
    for process in both:
        process.start()
    return folder, [dict(zip(jobs, results.get(timeout=300), strict=True)) for _ in both]


@pytest.mark.parametrize("name", CASES)
def test_two_processes_match_one(pair, tmp_path, name):
    folder, outcomes = pair
    assert [outcome[name] for outcome in outcomes] == ["done", "done"]
    cases.assert_alike(Run(folder / name), cases.train(tmp_path, **CASES[name]))


def test_two_processes_go_on_from_one(pair, tmp_path):
    alone = cases.train(tmp_path, UNEVEN | {"schedule": "constant", "ramp": 0})
    cases.assert_alike(Run(pair[0] / "resumed"), alone)


def test_every_process_hears_of_bad_input(pair):
    assert all("already holds a run" in outcome["again"] for outcome in pair[1])


def test_torchrun_trains_one_run_and_one_process_speaks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [*torchrun, "-m", "rsvqa_ext", "train", f"--out={tmp_path / 'two'}", *cases.flags(UNEVEN)],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("kept epoch") == done.stderr.count("2 processes") == 1
    cases.assert_alike(Run(tmp_path / "two"), cases.train(tmp_path / "one", UNEVEN))
