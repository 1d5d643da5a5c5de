"""The processes that `torchrun` started, or the only one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar, cast

import torch
from torch import Tensor, distributed

from rsvqa_ext.errors import InputError

T = TypeVar("T")

# One process may wait for another to extract its share of a large data set.
PATIENCE = timedelta(hours=12)


@dataclass(frozen=True)
class Processes:
    """This process among all. Every process must make the same calls in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def writes(self) -> bool:
        """Whether this is the one process that writes the run and reports progress."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of every process's `tensor`, on the host."""
        if self.count > 1:
            tensor = tensor.to(self.device, copy=True)
            distributed.all_reduce(tensor)
        return tensor.cpu()

    def once(self, action: Callable[[], T]) -> T:
        """Run `action` in the writer. All get its result, or its complaint about the input."""
        if self.count == 1:
            return action()
        outcome: list[object] = [None]
        if self.writes:
            try:
                outcome = [action()]
            except (InputError, OSError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return cast(T, outcome[0])


def own_device(device: torch.device) -> torch.device:
    """Unless a GPU is named by number, each of `torchrun`'s processes takes its own."""
    if device.type != "cuda" or device.index is not None:
        return device
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))


@contextmanager
def join(device: torch.device) -> Iterator[Processes]:
    """Join `torchrun`'s group, or use the one that the caller has set up."""
    joined = distributed.is_available() and distributed.is_initialized()
    device = own_device(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not joined and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(device)
        return
    if not joined:
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE
        )
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
        if not joined:
            # Gloo's threads abort the process if they free a tensor while Python is exiting.
            distributed.barrier()
    finally:
        if not joined:
            distributed.destroy_process_group()
