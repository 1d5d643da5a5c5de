"""The feature cache: each image goes through the backbone once, whoever asks for it."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import filelock
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rsvqa_ext.data import Picture, Pixels, cache_folder, image_digests, read_picture
from rsvqa_ext.data.views import view_of
from rsvqa_ext.errors import InputError
from rsvqa_ext.features.digests import digest
from rsvqa_ext.features.extractor import Extractor
from rsvqa_ext.features.shards import Shards
from rsvqa_ext.features.tensors import Features

VERSION = 1  # Raise it whenever the same file and settings would give other features.
# A chunk is what one process claims, what one shard holds, and the most that a kill can lose.
CHUNK_IMAGES = 64
CHUNK_BYTES = 64 << 20

Source = tuple[Path, int]  # an image, and which view of it


class FeatureCache:
    """The features of `paths`, extracted where they are missing and then mapped into memory.

    Processes that ask for the same images at once share the work out through file locks.
    """

    def __init__(
        self,
        extractor: Extractor,
        paths: Sequence[str | os.PathLike[str]],
        pixels: Pixels | None = None,
        progress: Callable[[int, int], None] | None = None,
        views: int = 1,
    ) -> None:
        """`progress` is called with the number of missing images that are done, and their total.

        With more `views`, all the paths follow again for each further flip or turn.
        """
        self._extractor, self._pixels = extractor, pixels or Pixels()
        self.views = views
        sources = [(Path(path), view) for view in range(views) for path in paths]
        self._keys = self._keys_of(sources)
        self._sources = dict(zip(self._keys, sources, strict=True))
        self.folder = cache_folder() / "features" / digest(VERSION, extractor.key, self._pixels)
        self.extracted = 0  # by this process
        self._shards = Shards(self.folder, self._keys)
        try:
            self._shards.refresh()
            if self._shards.missing:
                self._check_room()
                self._fill(progress or (lambda done, total: None))
        except OSError as error:
            raise InputError(
                f"the feature cache {self.folder} cannot be written ({error.strerror or error}); "
                "free some space or set RSVQA_CACHE to another folder. What is done is kept"
            ) from error

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, numbers: Sequence[int] | NDArray[np.integer] | Tensor) -> Features:
        """The features of one or more images, by their positions in `paths`, on the CPU."""
        return self._shards.read([self._keys[number] for number in np.asarray(numbers).tolist()])

    def _keys_of(self, sources: list[Source]) -> list[str]:
        paths = list(dict.fromkeys(path for path, _ in sources))
        versions = self._extractor.region_versions(paths)
        keys = dict(zip(paths, map(digest, image_digests(paths), versions), strict=True))
        return [digest(keys[path], view) if view else keys[path] for path, view in sources]

    def _picture(self, source: Source) -> Picture:
        path, view = source
        return view_of(read_picture(path, self._pixels), view)

    def _check_room(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        count, free = len(self._shards.missing), shutil.disk_usage(self.folder).free
        if (needed := count * self._extractor.bytes_per_image) > free:
            raise InputError(
                f"the features of {count:,} images need {needed / 1e6:,.0f} MB, and "
                f"{cache_folder()} has {free / 1e6:,.0f} MB free; free some space, set RSVQA_CACHE "
                "to another folder, or lower views, features.size or features.grid"
            )

    def _fill(self, progress: Callable[[int, int], None]) -> None:
        missing, keys = self._shards.missing, list(self._sources)
        step = min(CHUNK_IMAGES, max(1, CHUNK_BYTES // self._extractor.bytes_per_image))
        # Chunks are cut from all the images, so that processes agree on them whenever they start.
        chunks = deque((keys[start : start + step], False) for start in range(0, len(keys), step))
        total = len(missing)
        progress(0, total)
        while chunks:
            chunk, wait = chunks.popleft()
            if missing.isdisjoint(chunk):
                continue
            with suppress(filelock.Timeout):
                self._fill_chunk(chunk, wait)
            progress(total - len(missing), total)
            chunks.append((chunk, True))  # If another process has it, wait after all the others.

    def _fill_chunk(self, chunk: list[str], wait: bool) -> None:
        # Few names, so that lock files do not pile up, and a killed job's remains are overwritten.
        claim = self.folder / digest(chunk)[:2]
        with filelock.FileLock(claim.with_suffix(".lock"), blocking=wait):
            self._shards.refresh()
            if not (keys := [key for key in chunk if key in self._shards.missing]):
                return
            sources = [self._sources[key] for key in keys]
            features = self._extractor.extract_from(sources, self._picture)
            for (path, _), before, after in zip(sources, keys, self._keys_of(sources), strict=True):
                if before != after:
                    raise InputError(f"{path} changed while it was being read; start again")
            self._shards.add(keys, features, claim.with_suffix(".partial"))
            self.extracted += len(keys)
