"""Features under keys, in safetensors files that are written once and then only mapped."""

import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rsvqa_ext.errors import InputError
from rsvqa_ext.features.tensors import Features

SUFFIX = ".safetensors"


class Shard(NamedTuple):
    path: Path
    size: int
    columns: dict[str, Tensor]

    def check(self) -> None:
        """Reading a mapping past the end of its file would kill the process without a word."""
        with suppress(OSError):
            if self.path.stat().st_size < self.size:
                raise InputError(
                    f"the cache file {self.path} was cut short while in use; start again "
                    "(training with --resume), and it is made anew"
                )


class Shards:
    """The wanted records that a folder holds.

    A mapping keeps no file open and outlives its file, so the folder may be deleted at any time.
    """

    def __init__(self, folder: Path, wanted: Iterable[str]) -> None:
        self.folder = folder
        self.missing = set(wanted)
        self._records: dict[str, tuple[Shard, int]] = {}  # and the row in it
        self._seen: set[str] = set()

    def refresh(self) -> None:
        """Takes up the shards that any process has published since the last call."""
        names = {path.name for path in self.folder.glob("*" + SUFFIX)}
        for name in sorted(names - self._seen):
            if not self.missing:
                return
            self._seen.add(name)
            try:
                self._map(self.folder / name)
            except FileNotFoundError:
                continue
            except SafetensorError:  # cut short or overwritten, so its records stay missing
                (self.folder / name).unlink(missing_ok=True)

    def add(self, keys: list[str], features: Features, partial: Path) -> None:
        """Publishes a shard, whole or not at all, by way of the file `partial`."""
        columns = features.tensors() | {"maps": features.maps.permute(0, 2, 3, 1).contiguous()}
        name = uuid.uuid4().hex + SUFFIX
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(safetensors.torch.save(columns, {"keys": " ".join(keys)}))
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):  # the cache was deleted just now
                partial.replace(self.folder / name)
        finally:
            partial.unlink(missing_ok=True)
        self.refresh()

    def read(self, keys: list[str]) -> Features:
        """A copy of these records."""
        records = [self._records[key] for key in keys]
        for shard, _ in records:
            shard.check()
        stacked = {
            name: torch.stack([shard.columns[name][row] for shard, row in records])
            for name in records[0][0].columns
        }
        return Features(**stacked | {"maps": stacked["maps"].permute(0, 3, 1, 2)})

    def _map(self, path: Path) -> None:
        size = path.stat().st_size
        with safe_open(path, "pt") as file:
            keys = file.metadata()["keys"].split()
            rows = {key: row for row, key in enumerate(keys) if key in self.missing}
            if rows:
                columns = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                shard = Shard(path, size, columns)
                self._records |= {key: (shard, row) for key, row in rows.items()}
                self.missing.difference_update(rows)
