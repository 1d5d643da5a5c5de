"""Digests of files' content, remembered so that a large data set is hashed only once."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rsvqa_ext.data.cache import cache_folder
from rsvqa_ext.data.rasters import is_vrt, require_file, vrt_sources
from rsvqa_ext.errors import InputError

_SIDECARS = (".aux.xml", ".msk", ".ovr")  # GDAL takes nodata, masks and overviews from these.
_SETTLED_NS = 2_000_000_000  # A file this new could change again within one tick of its clock.
_CHUNK = 512


class _Content(NamedTuple):
    digest: str
    is_vrt: bool


def image_digests(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """A digest of each image: its file, GDAL's sidecar files and, for a VRT, its sources."""
    names = [str(Path(path).absolute()) for path in paths]
    parts = {name: _with_sidecars(name) for name in names}
    files = _contents([file for group in parts.values() for file in group])
    for name, group in parts.items():
        if files[name].is_vrt:
            group.extend(file for s in vrt_sources(Path(name)) for file in _with_sidecars(str(s)))
    files |= _contents([file for group in parts.values() for file in group if file not in files])
    joined = ("".join(files[file].digest for file in parts[name]) for name in names)
    return [hashlib.sha256(digests.encode()).hexdigest() for digests in joined]


def _with_sidecars(name: str) -> list[str]:
    return [name, *(name + suffix for suffix in _SIDECARS if os.access(name + suffix, os.F_OK))]


def _contents(names: list[str]) -> dict[str, _Content]:
    settled = time.time_ns() - _SETTLED_NS
    stats = {name: require_file(Path(name)) for name in names}
    stamps = {
        name: f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
        for name, stat in stats.items()
    }
    found = dict(_recall(stamps))
    missing = [name for name in stamps if name not in found]
    for start in range(0, len(missing), _CHUNK):  # An interrupted start keeps what it has hashed.
        chunk = missing[start : start + _CHUNK]
        with ThreadPoolExecutor(4) as pool:
            found.update(zip(chunk, pool.map(_hash, map(Path, chunk)), strict=True))
        kept = [name for name in chunk if stats[name].st_ctime_ns < settled]
        with _only_saves_time(), closing(_connect()) as database, database:
            rows = [(os.fsencode(name), stamps[name], *found[name]) for name in kept]
            database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", rows)
    return found


def _hash(path: Path) -> _Content:
    try:
        with path.open("rb") as file:
            return _Content(hashlib.file_digest(file, "sha256").hexdigest(), is_vrt(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error


def _recall(stamps: dict[str, str]) -> Iterator[tuple[str, _Content]]:
    query = "SELECT digest, vrt FROM files WHERE path = ? AND stamp = ?"
    with _only_saves_time(), closing(_connect()) as database:
        database.execute("BEGIN")  # one lock for all the look-ups
        for name, stamp in stamps.items():
            if row := database.execute(query, (os.fsencode(name), stamp)).fetchone():
                yield name, _Content(*row)


def _memory() -> Path:
    return cache_folder() / "digests.sqlite"


def _connect() -> sqlite3.Connection:
    _memory().parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(_memory())
    database.execute("CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, digest, vrt)")
    return database


@contextmanager
def _only_saves_time() -> Iterator[None]:
    """Trouble with the remembered digests is never an error: files are hashed again."""
    with suppress(OSError):
        try:
            yield
        except sqlite3.OperationalError:  # locked, read-only or full
            pass
        except sqlite3.DatabaseError:  # damaged
            _memory().unlink()
