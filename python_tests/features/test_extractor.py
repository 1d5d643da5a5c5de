import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from python_tests.features import cases
from rsvqa_ext.errors import InputError
from rsvqa_ext.features import Extractor, FeatureSettings, FeatureSpec


def test_the_tiny_backbone_gives_each_cell_its_colours_and_its_place():
    rgb = np.full((64, 96, 3), 255, np.uint8)
    rgb[32:, 64:80] = (255, 0, 85)  # half of the bottom right cell, at levels 3, 0 and 1
    sample = cases.picture(rgb)
    tiny = Extractor.create(
        "tiny", None, FeatureSettings(size="native", precision="float32"), sample=sample
    )
    expected = torch.zeros(66, 2, 3)
    expected[63] = 1  # the white ground
    expected[3 * 16 + 1, 1, 2] = 48 * 0.5**0.5
    expected[64], expected[65] = torch.tensor([-16 / 3, 0, 16 / 3]), torch.tensor([[-4], [4]])
    assert tiny.spec.map_shape == (66, 2, 3)
    torch.testing.assert_close(tiny.extract([sample]).maps[0], expected, atol=0.01, rtol=0)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 300), st.integers(5, 300)), min_size=1, max_size=11))
def test_features_do_not_depend_on_the_other_pictures_or_their_sizes(shapes):
    extractor = cases.extractor(size=256, regions="pyramid")
    pictures = [cases.picture(cases.noise(seed, *shape)) for seed, shape in enumerate(shapes)]
    together = extractor.extract(pictures)
    assert together.maps.shape == (len(pictures), *extractor.spec.map_shape)
    assert together.maps.is_contiguous(memory_format=torch.channels_last)
    for number, picture in enumerate(pictures):
        alone = extractor.extract([picture])
        torch.testing.assert_close(together.select([number]).tensors(), alone.tensors())


def test_the_grid_is_pooled_but_regions_come_from_the_whole_map():
    pictures = [cases.picture(cases.noise(0, 9, 9))]
    whole = cases.extractor(size=192, regions="pyramid").extract(pictures)
    pooled = cases.extractor(size=192, regions="pyramid", grid=2).extract(pictures)
    torch.testing.assert_close(pooled.maps, F.avg_pool2d(whole.maps, 3))
    torch.testing.assert_close(pooled.regions, whole.regions)


def test_a_stored_spec_gives_the_same_features_even_under_autocast():
    extractor, pictures = cases.extractor(regions="pyramid"), [cases.picture(cases.noise(0))]
    spec = msgspec.json.decode(msgspec.json.encode(extractor.spec), type=FeatureSpec)
    with torch.autocast("cpu", torch.bfloat16):
        again = Extractor(spec).extract(pictures)
    torch.testing.assert_close(again.tensors(), extractor.extract(pictures).tensors())
    assert Extractor(spec).key == extractor.key


@pytest.mark.parametrize(("has", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_automatic_precision_follows_the_machine_that_extracts(monkeypatch, has, dtype):
    spec = cases.extractor(precision="auto").spec
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has})
    assert Extractor(spec).extract([cases.picture(cases.noise(0))]).maps.dtype == dtype


def test_a_change_of_dtype_leaves_lengths_and_boxes_alone():
    features = cases.extractor(regions="pyramid").extract([cases.picture(cases.noise(0))])
    dtypes = [tensor.dtype for tensor in features.to("cpu", torch.float64).tensors().values()]
    assert dtypes == [torch.float64, torch.float64, torch.int64, torch.float32]


def test_the_native_size_needs_a_sample():
    with pytest.raises(InputError, match="sample"):
        cases.extractor(size="native")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"size": 100_000}, "size"),
        ({"mean": [0.5]}, "length 3"),
        ({"mean": [123.7, 116.3, 103.5]}, "divide by 255"),
        ({"std": [58.4, 57.1, 57.4]}, "divide by 255"),
        ({"std": [1, 0, 1]}, "std"),
        ({"regions": "files"}, "region_files"),
        ({"region_files": "a.tsv"}, "region_files"),
        ({"regions": "pyramid", "pyramid": [8]}, "64 boxes"),
        ({"regions": "pyramid", "pyramid": []}, "0 boxes"),
    ],
)
def test_impossible_settings_are_refused(table, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(table, FeatureSettings)
