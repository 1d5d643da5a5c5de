"""Fetching RSVQA from Zenodo, where its authors publish it."""

import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from rsvqa_ext.data.readers.rsvqa import SPLITS, missing_images
from rsvqa_ext.errors import InputError

ZENODO = "https://zenodo.org/api/records"
_TIMEOUT = 60  # seconds of silence
_PARTS = ("images", "questions", "answers")


class Record(NamedTuple):
    number: int
    prefix: str
    splits: tuple[str, ...]
    archive: str
    image_folder: str

    @property
    def lists(self) -> list[str]:
        return [f"{self.prefix}_split_{s}_{part}.json" for s in self.splits for part in _PARTS]


DOWNLOADS = {
    "rsvqa-lr": Record(6344334, "LR", SPLITS[:3], "Images_LR.zip", "Images_LR"),
    "rsvqa-hr": Record(6344367, "USGS", SPLITS, "Images.tar", "Data"),
}


class _File(msgspec.Struct):
    key: str
    size: int
    checksum: str  # "md5:..."


class _Listing(msgspec.Struct):
    files: list[_File]


def download(name: str, to: str | os.PathLike[str], progress: bool = True) -> Path:
    """Fills the folder `to` with a data set. Files that are already there are checked and kept."""
    if name.lower() not in DOWNLOADS:
        raise InputError(f"cannot download {name!r}; choose from {', '.join(DOWNLOADS)}")
    record, folder = DOWNLOADS[name.lower()], Path(to).expanduser()
    url = f"{os.environ.get('RSVQA_MIRROR', ZENODO).rstrip('/')}/{record.number}"
    try:
        *lists, archive = _list_files(url, [*record.lists, record.archive])
        folder.mkdir(parents=True, exist_ok=True)
        _fetch_all(url, lists, folder, progress)
        if missing_images(folder, record.prefix, record.splits):
            own_archive = (folder / archive.key).exists()
            _fetch_all(url, [archive], folder, progress, unpacked=archive.size)
            _unpack(folder / archive.key, folder / record.image_folder)
            if missing := missing_images(folder, record.prefix, record.splits):
                raise InputError(f"{folder / archive.key} lacks the image {missing[0].name}")
            if not own_archive:
                (folder / archive.key).unlink()
    except OSError as error:  # which the errors of requests are too
        raise InputError(
            f"downloading {name} to {folder} failed: {error}; run the command again to go on"
        ) from error
    return folder


def _list_files(url: str, names: list[str]) -> list[_File]:
    import requests  # With pooch, it takes a fifth of a second to import.

    response = requests.get(url, timeout=_TIMEOUT)
    response.raise_for_status()
    try:
        files = {f.key: f for f in msgspec.json.decode(response.content, type=_Listing).files}
        return [files[name] for name in names]
    except (msgspec.DecodeError, KeyError) as error:
        raise InputError(f"{url} does not list the data set's files ({error})") from error


def _fetch_all(
    url: str, files: list[_File], folder: Path, progress: bool, unpacked: int = 0
) -> None:
    needed = unpacked + sum(file.size for file in files if not (folder / file.key).exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{folder} has {free / 1e9:.1f} GB free, and downloading and unpacking need "
            f"{needed / 1e9:.1f} GB; choose another folder with --to"
        )
    for file in files:
        _fetch(f"{url}/files/{quote(file.key)}/content", file, folder, progress)


def _fetch(url: str, file: _File, folder: Path, progress: bool) -> None:
    import pooch

    path = folder / file.key
    algorithm, _, checksum = file.checksum.partition(":")
    if path.exists():
        if pooch.file_hash(str(path), algorithm) != checksum:
            raise InputError(f"{path} differs from the published file; move it away and try again")
        return
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=1 << 20, timeout=_TIMEOUT)
    try:
        pooch.retrieve(url, file.checksum, file.key, folder, downloader=downloader)
    except ValueError as error:
        raise InputError(f"{file.key} arrived with a wrong checksum; try again") from error
    path.chmod(folder.stat().st_mode & 0o666)  # It arrives as a private temporary file.


def _unpack(archive: Path, folder: Path) -> None:
    """Copies out the images alone, by their bare names, so nothing can land outside `folder`."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        images = Path(scratch)
        try:
            if archive.suffix == ".zip":
                with zipfile.ZipFile(archive) as zipped:
                    for name in filter(_is_image, zipped.namelist()):
                        (images / PurePosixPath(name).name).write_bytes(zipped.read(name))
            else:
                with tarfile.open(archive) as tar:
                    for member in (m for m in tar if m.isfile() and _is_image(m.name)):
                        tar.makefile(member, str(images / PurePosixPath(member.name).name))
        except (zipfile.BadZipFile, tarfile.TarError) as error:
            raise InputError(f"{archive} cannot be unpacked: {error}") from error
        folder.mkdir(exist_ok=True)
        for image in list(images.iterdir()):
            if not (folder / image.name).exists():
                image.rename(folder / image.name)


def _is_image(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix == ".tif" and path.stem.isdigit()
