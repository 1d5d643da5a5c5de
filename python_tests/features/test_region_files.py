"""Region features in the layouts that other tools write."""

import base64

import numpy as np
import pytest
import torch

from python_tests.features import cases
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureCache

WIDTH, HEIGHT = 200, 100
COUNTS = {42: 3, 7: 5, 9: 0}  # by image id


def regions(number, width=2048):
    random = np.random.default_rng(number)
    boxes = random.random((COUNTS[number], 4), np.float32)
    return random.random((COUNTS[number], width), np.float32), boxes


def in_pixels(boxes):
    return boxes * np.float32([WIDTH, HEIGHT, WIDTH, HEIGHT])


def row(number, lxmert=False, width=2048):
    features, boxes = regions(number, width)
    ends = [base64.b64encode(array.tobytes()).decode() for array in (in_pixels(boxes), features)]
    start = [number, WIDTH, HEIGHT]
    if lxmert:
        start = [f"COCO_val2014_{number:012d}", HEIGHT, WIDTH, "", "", "", ""]
    return "\t".join(map(str, [*start, len(boxes), *ends]))


def write_tsv(folder, rows, end="\n", encoding="utf-8"):
    (folder / "regions.tsv").write_bytes("".join(row + end for row in rows).encode(encoding))


def write_npz(folder, transposed, width=2048, with_boxes=True):
    for number in COUNTS:
        features, boxes = regions(number, width)
        more = {"bbox": in_pixels(boxes), "image_w": WIDTH, "image_h": HEIGHT} if with_boxes else {}
        name = f"COCO_val2014_{number:012d}.jpg.npz" if transposed else f"{number}.npz"
        x = features.T if transposed else features
        np.savez(folder / name, x=x, info={"needs": "pickle"}, **more)


def write_parts(folder):
    for part, number in enumerate(COUNTS):
        (folder / f"train.tsv.{part}").write_text(row(number))


@pytest.fixture
def paths(tmp_path):
    written = zip(cases.write_images(tmp_path, 3), COUNTS, strict=True)
    return [path.rename(tmp_path / f"COCO_val2014_{number:012d}.png") for path, number in written]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "regions").mkdir()
    return tmp_path / "regions"


def fill(source, paths):
    return FeatureCache(
        cases.extractor(regions="files", region_files=str(source), max_regions=4), paths
    )


def assert_read(cache, width=2048, with_boxes=True):
    found = cache.read(range(3))
    assert found.region_lengths.tolist() == [3, 4, 0]
    for position, number in enumerate(COUNTS):
        features, boxes = (torch.tensor(array[:4]) for array in regions(number, width))
        assert torch.equal(found.regions[position, : len(features)], features)
        torch.testing.assert_close(found.boxes[position, : len(boxes)], boxes * with_boxes)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_tsv(folder, map(row, COUNTS)),
        lambda folder: write_tsv(folder, [row(number, lxmert=True) for number in COUNTS]),
        lambda folder: write_tsv(folder, ["image_id\t...", *map(row, COUNTS), ""], "\r\n"),
        lambda folder: write_tsv(folder, map(row, [*COUNTS, 7]), encoding="utf-8-sig"),
        write_parts,
    ],
    ids=["bottom-up", "lxmert", "header and crlf", "mark and repeated row", "parts"],
)
def test_tsv(paths, folder, write):
    write(folder)
    assert_read(fill(folder, paths))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("width", "with_boxes"), [(2048, True), (2048, False), (16, True)])
def test_npz_either_way_round(paths, folder, transposed, width, with_boxes):
    write_npz(folder, transposed, width, with_boxes)
    assert_read(fill(folder, paths), width, with_boxes)


def test_an_npz_whose_axes_cannot_be_told_apart_is_refused(paths, folder):
    write_npz(folder, True, 16, with_boxes=False)
    with pytest.raises(InputError, match=r"7\.jpg\.npz.*shape \(16, 5\).*unclear"):
        fill(folder, paths)


@pytest.mark.parametrize("kept", [0, 30, -30])
def test_a_cut_npz_is_refused(paths, folder, kept):
    write_npz(folder, False)
    (folder / "7.npz").write_bytes((folder / "7.npz").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"7\.npz: cannot be read"):
        fill(folder, paths)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-1001],
        lambda text: text[: text.rindex("\t") + 1 + 80 * 100],  # a whole number of features each
        lambda text: text[:40],
        lambda text: text[:-50] + "?" + text[-49:],
        lambda text: text[:-50] + "/" * 12 + text[-38:],  # NaN
        lambda text: text.replace("\t5\t", "\t4\t"),
        lambda text: text.replace("\t200\t", "\t0\t"),
    ],
)
def test_a_damaged_row_is_refused_by_its_number(paths, folder, damage):
    write_tsv(folder, [row(42), damage(row(7)), row(9)])
    with pytest.raises(InputError, match=r"regions\.tsv, row 2"):
        fill(folder / "regions.tsv", paths)


def test_a_missing_id_is_refused_before_any_work(paths, folder, cache):
    write_tsv(folder, [row(42), row(7)])
    with pytest.raises(InputError, match=r"no regions for image 'COCO.*9\.png' \(id '9'\)"):
        fill(folder, paths)
    assert not (cache / "features").exists()


def test_two_different_rows_for_one_image_are_refused(paths, folder):
    write_tsv(folder, [*map(row, COUNTS), row(7, lxmert=True)])
    with pytest.raises(InputError, match=r"id '7' is in both .*row 2 and .*row 4"):
        fill(folder, paths)


def test_a_source_without_regions_is_refused(paths, folder):
    for source in (folder, folder / "gone.tsv"):
        with pytest.raises(InputError, match=r"features\.region_files"):
            fill(source, paths)


def test_only_the_image_whose_regions_changed_is_made_again(paths, folder):
    write_tsv(folder, [row(42), row(42).replace("42", "7", 1), row(9)])
    fill(folder, paths)
    write_tsv(folder, map(row, COUNTS))
    cache = fill(folder, paths)
    assert cache.extracted == 1
    assert_read(cache)


def test_a_run_refuses_regions_of_another_width(paths, folder):
    write_tsv(folder, map(row, COUNTS))
    spec = cases.extractor(regions="files", region_files=str(folder)).spec
    write_tsv(folder, [row(number, width=8) for number in COUNTS])
    with pytest.raises(InputError, match="width of the regions"):
        FeatureCache(Extractor(spec), paths)
