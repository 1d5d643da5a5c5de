"""Features under keys, in safetensors files that are written once and then only mapped."""

import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rsvqa_ext.features.tensors import Features

SUFFIX = ".safetensors"


class Shards:
    """The wanted records that a folder holds.

    A mapping keeps no file open and outlives its file, so the folder may be deleted at any time.
    """

    def __init__(self, folder: Path, wanted: Iterable[str]) -> None:
        self.folder = folder
        self.missing = set(wanted)
        self._records: dict[str, tuple[dict[str, Tensor], int]] = {}  # a shard's columns, the row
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
        stacked = {
            name: torch.stack([columns[name][row] for columns, row in records])
            for name in records[0][0]
        }
        return Features(**stacked | {"maps": stacked["maps"].permute(0, 3, 1, 2)})

    def _map(self, path: Path) -> None:
        with safe_open(path, "pt") as shard:
            keys = shard.metadata()["keys"].split()
            rows = {key: row for row, key in enumerate(keys) if key in self.missing}
            if rows:
                columns = {name: shard.get_tensor(name) for name in shard.keys()}  # noqa: SIM118
                self._records |= {key: (columns, row) for key, row in rows.items()}
                self.missing.difference_update(rows)
