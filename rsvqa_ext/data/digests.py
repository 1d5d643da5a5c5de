"""Digests of images' content, remembered so that a large data set is hashed only once."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rsvqa_ext.data.cache import cache_folder
from rsvqa_ext.data.rasters import vrt_sources
from rsvqa_ext.errors import InputError

_SIDECARS = (".aux.xml", ".msk", ".ovr")  # GDAL takes nodata, masks and overviews from these.
_SETTLED_NS = 2_000_000_000  # A file this new could change again within one tick of its clock.
_CHUNK = 512


def image_digests(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """A digest of each image: its file, GDAL's sidecar files and, for a VRT, its sources."""
    names = [os.path.abspath(path) for path in paths]
    parts = {name: _with_sidecars(name) for name in names}
    files = _file_digests([file for group in parts.values() for file in group])
    for name in [name for name in parts if files[name][1]]:
        sources = [os.path.abspath(source) for source in vrt_sources(Path(name))]
        parts[name] += [file for source in sources for file in _with_sidecars(source)]
    files |= _file_digests(
        [file for group in parts.values() for file in group if file not in files]
    )
    joined = ("".join(files[file][0] for file in parts[name]) for name in names)
    return [hashlib.sha256(digests.encode()).hexdigest() for digests in joined]


def _with_sidecars(name: str) -> list[str]:
    return [name, *(name + suffix for suffix in _SIDECARS if os.access(name + suffix, os.F_OK))]


def _file_digests(names: list[str]) -> dict[str, tuple[str, bool]]:
    """Each file's SHA-256, and whether it is a VRT."""
    if not names:
        return {}
    settled = time.time_ns() - _SETTLED_NS
    stats = {name: _stat(name) for name in names}
    stamps = {
        n: f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {s.st_ino}" for n, s in stats.items()
    }
    found = {}
    with _memory() as database:
        for name, stamp in stamps.items():
            query = "SELECT digest, vrt FROM files WHERE path = ? AND stamp = ?"
            if database and (row := database.execute(query, (os.fsencode(name), stamp)).fetchone()):
                found[name] = (row[0], bool(row[1]))
    missing = [name for name in stamps if name not in found]
    for start in range(0, len(missing), _CHUNK):  # An interrupted start keeps what it has hashed.
        chunk = missing[start : start + _CHUNK]
        with ThreadPoolExecutor(4) as pool:
            found.update(zip(chunk, pool.map(_hash, chunk), strict=True))
        kept = [name for name in chunk if stats[name].st_ctime_ns < settled]
        with _memory() as database:
            if database:
                rows = [(os.fsencode(name), stamps[name], *found[name]) for name in kept]
                database.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", rows)
    return found


def _stat(name: str) -> os.stat_result:
    if not os.path.isfile(name):
        raise InputError(f"image {name} not found")
    return os.stat(name)


def _hash(name: str) -> tuple[str, bool]:
    is_vrt = bool(vrt_sources(Path(name)))
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), is_vrt


@contextmanager
def _memory() -> Iterator[sqlite3.Connection | None]:
    """The remembered digests. They only save time, so trouble with them is never an error."""
    path = cache_folder() / "digests.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(path)
    except (OSError, sqlite3.Error):
        yield None
        return
    with closing(database), suppress(sqlite3.Error), database:
        yield database if _prepare(database, path) else None


def _prepare(database: sqlite3.Connection, path: Path) -> bool:
    try:
        database.execute("CREATE TABLE IF NOT EXISTS files (path PRIMARY KEY, stamp, digest, vrt)")
    except sqlite3.OperationalError:  # locked, read-only or full
        return False
    except sqlite3.DatabaseError:  # damaged: the next call starts afresh
        path.unlink(missing_ok=True)
        return False
    return True
