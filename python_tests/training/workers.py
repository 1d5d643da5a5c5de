"""What the trainer's tests run in other processes."""

import os
import signal
import sys

import torch
from torch import distributed

from python_tests.training import cases
from rsvqa_ext import InputError
from rsvqa_ext.apps.cli import main
from rsvqa_ext.training.learner import Learner


def train_and_tell(cache, out, settings, teller, messages):
    """`rsvqa train --resume`, which tells when each epoch starts and then waits for a reply."""
    _set_up(cache)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    train_epoch = Learner.train_epoch

    def telling(self, epoch, advance):
        teller.send(epoch)
        teller.recv()
        return train_epoch(self, epoch, advance)

    Learner.train_epoch = telling
    with messages.open("w", buffering=1) as sys.stderr:
        main(["train", f"--out={out}", "--resume", *cases.flags(settings)])


def train_in_group(cache, store, rank, count, jobs, results):
    """Trains each of `jobs` as one of `count` processes, and reports what became of them."""
    _set_up(cache)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=count)
    outcomes = []
    for job in jobs:
        try:
            cases.train(**job)
            outcomes.append("done")
        except InputError as error:
            outcomes.append(str(error))
    distributed.destroy_process_group()
    results.put(outcomes)


def _set_up(cache):
    os.environ["RSVQA_CACHE"] = cache
    torch.set_num_threads(1)
