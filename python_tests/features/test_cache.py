import multiprocessing
import os
import random
import resource
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from python_tests.features import cases, workers
from rsvqa_ext.data import Pixels
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr("rsvqa_ext.features.cache.CHUNK_IMAGES", 4)
    return cases.write_images(tmp_path, 10)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rsvqa_ext.features"])
    return context


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("regions", ["none", "pyramid"])
def test_reads_back_what_the_extractor_makes(paths, precision, regions):
    extractor = cases.extractor(precision=precision, regions=regions)
    cache = FeatureCache(extractor, paths)
    numbers = [9, 0, 5, 0]
    expected = extractor.extract([cases.picture(paths[number]) for number in numbers])
    for form in (numbers, np.array(numbers), torch.tensor(numbers)):
        torch.testing.assert_close(cache.read(form).tensors(), expected.tensors())
    assert cache.read(numbers).maps.is_contiguous(memory_format=torch.channels_last)
    stored = sum(path.stat().st_size for path in cache.folder.iterdir())
    assert stored == pytest.approx(len(paths) * extractor.bytes_per_image, abs=2000)


def test_each_image_is_extracted_once_whatever_its_name(paths, tmp_path):
    extractor, reports = cases.extractor(), []
    assert FeatureCache(extractor, paths[:3]).extracted == 3
    copy = shutil.copy(paths[7], tmp_path / "copy.png")
    cache = FeatureCache(extractor, [copy, *paths], progress=lambda *both: reports.append(both))
    assert (len(cache), cache.extracted) == (11, 7)
    assert (reports[0], reports[-1]) == ((0, 7), (7, 7))
    cases.assert_holds(cache, extractor, [copy, *paths])


def test_a_filled_cache_loads_no_backbone(paths, monkeypatch):
    extractor = cases.extractor(regions="pyramid")
    FeatureCache(extractor, paths)
    monkeypatch.delattr("rsvqa_ext.features.extractor.load_backbone")
    cases.assert_holds(FeatureCache(Extractor(extractor.spec), paths), extractor, paths)


@pytest.mark.parametrize(
    "change",
    [
        {"size": 96},
        {"grid": 1},
        {"mean": (0.1, 0.0, 0.0)},
        {"std": (1.0, 2.0, 1.0)},
        {"precision": "bfloat16"},
        {"regions": "pyramid"},
    ],
    ids=str,
)
def test_other_settings_get_other_features(paths, change):
    FeatureCache(cases.extractor(), paths)
    changed = cases.extractor(**change)
    cases.assert_holds(FeatureCache(changed, paths), changed, paths)


def test_other_bands_get_other_features(paths):
    extractor = cases.extractor()
    FeatureCache(extractor, paths)
    swapped = FeatureCache(extractor, paths, Pixels(bands=(3, 2, 1)))
    expected = extractor.extract([cases.picture(cases.noise(0)[..., ::-1])])
    torch.testing.assert_close(swapped.read([0]).maps, expected.maps)


def test_an_image_replaced_under_its_name_size_and_date_is_extracted_again(paths):
    extractor, before = cases.extractor(), paths[2].stat()
    FeatureCache(extractor, paths)
    Image.fromarray(cases.noise(99)).save(paths[2], compress_level=0)
    os.utime(paths[2], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert paths[2].stat().st_size == before.st_size
    cache = FeatureCache(extractor, paths)
    assert cache.extracted == 1
    cases.assert_holds(cache, extractor, paths)


def test_an_image_replaced_during_extraction_is_not_stored_under_its_old_key(paths):
    extractor, original = cases.extractor(), paths[5].read_bytes()
    with pytest.raises(InputError, match=r"5\.png changed"):
        FeatureCache(extractor, paths, progress=lambda *_: shutil.copy(paths[0], paths[5]))
    paths[5].write_bytes(original)
    cases.assert_holds(FeatureCache(extractor, paths), extractor, paths)


def test_a_damaged_image_is_named_and_earlier_work_is_kept(paths):
    extractor, original = cases.extractor(), paths[9].read_bytes()
    paths[9].write_bytes(original[:500])
    with pytest.raises(InputError, match=r"9\.png"):
        FeatureCache(extractor, paths)
    paths[9].write_bytes(original)
    assert FeatureCache(extractor, paths).extracted == 2


@pytest.mark.parametrize("kept", [0, 5, 100, -1000, -1])
def test_a_truncated_shard_is_made_again(paths, kept):
    extractor = cases.extractor()
    shard = max(FeatureCache(extractor, paths).folder.iterdir(), key=os.path.getsize)
    shard.write_bytes(shard.read_bytes()[:kept])
    cache = FeatureCache(extractor, paths)
    assert cache.extracted == 4
    assert not shard.exists()
    cases.assert_holds(cache, extractor, paths)


def test_a_shard_truncated_while_in_use_is_named(paths):
    cache = FeatureCache(cases.extractor(size=256), paths)
    os.truncate(shard := max(cache.folder.iterdir(), key=os.path.getsize), 1000)
    with pytest.raises(InputError, match=f"{shard.name} was cut short"):
        cache.read(range(len(paths)))


def test_the_cache_may_be_deleted_while_it_is_filled_and_read(paths, cache):
    extractor = cases.extractor()
    filled = FeatureCache(extractor, paths, progress=lambda *_: shutil.rmtree(cache))
    assert not cache.exists()
    cases.assert_holds(filled, extractor, paths)


def test_too_little_free_space_is_refused_before_any_work(paths, cache, monkeypatch):
    extractor = cases.extractor()
    FeatureCache(extractor, paths[:4])
    needed = 6 * extractor.bytes_per_image
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed - 1))
    with pytest.raises(InputError, match=r"6 images need .* RSVQA_CACHE"):
        FeatureCache(extractor, paths)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=needed))
    assert FeatureCache(extractor, paths).extracted == 6


def test_a_write_that_runs_out_of_room_keeps_what_was_done(paths, cache):
    extractor, limits = cases.extractor(size=256), resource.getrlimit(resource.RLIMIT_FSIZE)

    def run_out(done, total):
        if done:
            resource.setrlimit(resource.RLIMIT_FSIZE, (extractor.bytes_per_image, limits[1]))

    try:
        with pytest.raises(InputError, match="cannot be written"):
            FeatureCache(extractor, paths, progress=run_out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache.rglob("*.partial"))
    filled = FeatureCache(extractor, paths)
    assert filled.extracted == 6
    cases.assert_holds(filled, extractor, paths)


def test_a_cache_folder_that_cannot_exist_is_named(paths, monkeypatch):
    monkeypatch.setenv("RSVQA_CACHE", str(paths[0]))
    with pytest.raises(InputError, match="RSVQA_CACHE"):
        FeatureCache(cases.extractor(), paths)


def test_extraction_killed_at_random_moments_loses_nothing_done(tmp_path, cache, processes):
    paths, moments, reported = cases.write_images(tmp_path, 120), random.Random(0), 0
    for _ in range(5):
        listener, started = processes.Pipe(duplex=False)
        process = processes.Process(target=workers.fill, args=(cache, paths, started))
        process.start()
        assert listener.poll(60)
        reported += listener.recv()
        time.sleep(moments.uniform(0, 0.01))
        process.kill()
        process.join()
    extractor = cases.extractor()
    filled = FeatureCache(extractor, paths)
    assert 0 < filled.extracted <= len(paths) - reported
    cases.assert_holds(filled, extractor, paths)


def test_two_processes_share_the_work_and_both_get_all_of_it(paths, cache, processes):
    barrier, results = processes.Barrier(2), processes.Queue()
    arguments = (cache, paths, barrier, results)
    both = [processes.Process(target=workers.fill_together, args=arguments) for _ in range(2)]
    for process in both:
        process.start()
    for process in both:
        process.join()
    assert [process.exitcode for process in both] == [0, 0]
    assert sorted(results.get() for _ in both) == [4, 6]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")
def test_shards_are_mapped_without_being_read_or_held_open(paths):
    extractor = cases.extractor()
    FeatureCache(extractor, paths)
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    cache = FeatureCache(extractor, paths)
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    ranges = [[int(end, 16) for end in m[0].split("-")] for m in maps if str(cache.folder) in m[-1]]
    for shard, _ in cache._shards._records.values():
        assert any(low <= shard.columns["maps"].data_ptr() < high for low, high in ranges)
