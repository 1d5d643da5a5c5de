"""Writing a result: its path is checked before the work, and the file is replaced whole."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rsvqa_ext.errors import InputError


def check_output(
    out: str | os.PathLike[str], suffixes: Sequence[str], source: object = None, kind: str = "file"
) -> Path:
    """Refuses a path that cannot be written, or that is the `source` being read."""
    out = Path(out).expanduser()
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{out}: end the output's file name in {', '.join(suffixes)}")
    if out.is_dir():
        raise InputError(f"{out} is a folder; give the output a file name")
    read = Path(source) if isinstance(source, str | os.PathLike) else None
    if read and read.exists() and out.exists() and out.samefile(read):
        raise InputError(f"{out} is the {kind} being read; give the output another name")
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {out}: {folder} is not a writable folder")
    return out


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A path to write, which becomes `out` if the block ends well."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            yield Path(scratch, out.name)
            Path(scratch, out.name).replace(out)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error
