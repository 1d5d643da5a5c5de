import hashlib
import os
import shutil

import pytest

from python_tests.data.files import noise, write_level_2a, write_picture, write_raster
from rsvqa_ext.data import digests, image_digests
from rsvqa_ext.errors import InputError


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    """The files that get hashed, with a cache that remembers even brand-new ones."""
    names, file_digest = [], hashlib.file_digest
    monkeypatch.setenv("RSVQA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "_SETTLED_NS", -(10**9))
    monkeypatch.setattr(hashlib, "file_digest", lambda f, n: names.append(f) or file_digest(f, n))
    return names


def test_a_digest_follows_content_and_not_the_name(tmp_path):
    first, other = write_picture(tmp_path / "a.png"), write_picture(tmp_path / "b.png", 1)
    a, b, copy, again = image_digests([first, other, shutil.copy(first, tmp_path / "c.png"), first])
    assert a == copy == again != b


def test_a_file_is_hashed_once_until_it_is_replaced(tmp_path, hashed):
    path = write_raster(tmp_path / "a.tif", noise(0))
    before, status = image_digests([path]), path.stat()
    assert image_digests([path]) == before
    assert len(hashed) == 1
    write_raster(tmp_path / "b.tif", noise(1)).replace(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert image_digests([path]) != before


def test_a_vrt_changes_with_its_sources_and_an_image_with_its_sidecar(tmp_path, hashed):
    first = image_digests([write_level_2a(tmp_path, noise(0))])
    next(tmp_path.glob("*B03*.jp2")).write_bytes(b"other")
    second = image_digests([tmp_path / "scene.vrt"])
    (tmp_path / "scene.vrt.aux.xml").write_text("<PAMDataset/>")
    assert first != second != image_digests([tmp_path / "scene.vrt"])


def test_a_damaged_memory_heals_and_an_unusable_one_does_no_harm(tmp_path, hashed, monkeypatch):
    path = write_picture(tmp_path / "a.png")
    expected = image_digests([path])
    (tmp_path / "cache/digests.sqlite").write_bytes(b"damaged" * 100)
    assert image_digests([path]) == image_digests([path]) == expected
    assert len(hashed) == 2
    monkeypatch.setenv("RSVQA_CACHE", str(path / "under a file"))
    assert image_digests([path]) == expected


def test_a_missing_image_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.png not found"):
        image_digests([tmp_path / "gone.png"])
