import subprocess
import sys

import msgspec
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from rasterio.windows import Window

from python_tests.data.files import (
    UTM,
    noise,
    write_level_2a,
    write_raster,
    write_vast_png,
    write_vrt,
)
from rsvqa_ext.data import (
    PLAIN_FORMATS,
    ImageSummary,
    Pixels,
    open_image,
    read_picture,
    read_window,
    summarise_pictures,
)
from rsvqa_ext.errors import InputError

RGB = noise()
LEVEL_2A = Pixels(range=(1000, 3550))


def rgb(image, **settings):
    return read_picture(image, Pixels(**settings)).rgb


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((f"a.{s}", m) for s in ("png", "tif") for m in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("a.jp2", "RGB"),
        ("a.jp2", "L"),
        ("a.tif", "CMYK"),
        ("é [1] #!.PNG", "RGB"),
    ],
)
def test_a_file_and_a_pil_image_give_what_pillow_shows(tmp_path, name, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / name)
    shown = np.asarray(image.convert("RGB"))
    np.testing.assert_array_equal(rgb(tmp_path / name), shown)
    np.testing.assert_array_equal(rgb(image), shown)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_a_jpeg_stands_upright(tmp_path, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.jpg", exif=exif, subsampling=0)
    with Image.open(tmp_path / "a.jpg") as image:
        shown = np.asarray(ImageOps.exif_transpose(image).convert("RGB"), int)
        for source in (image, tmp_path / "a.jpg"):
            np.testing.assert_allclose(rgb(source), shown, atol=3)


@pytest.mark.parametrize("bits", [1, 8])
def test_a_tiff_in_which_zero_is_white_is_not_shown_as_its_negative(tmp_path, bits):
    values = RGB[..., 0] >> (8 - bits)
    path = write_raster(tmp_path / "a.tif", values, photometric="MINISWHITE", nbits=bits)
    with Image.open(path) as image:
        np.testing.assert_array_equal(rgb(path), image.convert("RGB"))


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_transparent_pixels_are_nodata(tmp_path, mode):
    image = Image.fromarray(np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)]))
    image.paste((200, 0, 0, 0), (0, 0, 4, 12))
    image.convert(mode).save(tmp_path / "a.png")
    picture = read_picture(tmp_path / "a.png", Pixels())
    assert picture.nodata == 0.25
    assert not picture.rgb[:, :4].any()


@given(
    st.sampled_from(["uint16", "int16", "int32", "float32", "float64"]),
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 2000),
    st.integers(1, 50),
)
def test_the_range_maps_values_linearly(dtype, height, width, low, step):
    levels = noise(low, (height, width, 3))
    values = (low + step * levels.astype(int)).astype(dtype)
    np.testing.assert_array_equal(rgb(values, range=(low, low + 255 * step)), levels)


def test_values_beyond_the_range_are_clipped_and_counted():
    picture = read_picture(np.array([[-5.0, 0.0, 0.2, 7.0]]), Pixels(range=(0, 1)))
    assert picture.rgb[0, :, 1].tolist() == [0, 0, 51, 255]
    assert picture.clipped == 0.5


@pytest.mark.parametrize(("dtype", "fill"), [("int16", -9999), ("uint16", 65535), ("f4", np.nan)])
def test_nodata_is_black_and_does_not_count_as_clipped(tmp_path, dtype, fill):
    values = RGB.astype(dtype)
    values[:3] = fill
    path = write_raster(tmp_path / "a.tif", values, nodata=None if np.isnan(fill) else fill)
    picture = read_picture(path, Pixels(range=(0, 255)))
    assert (picture.nodata, picture.clipped) == (0.25, 0)
    assert not picture.rgb[:3].any()
    np.testing.assert_array_equal(picture.rgb[3:], RGB[3:])


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_deep_values_ask_for_the_range(tmp_path, dtype):
    with pytest.raises(InputError, match=rf"a\.tif holds {dtype} values from \d+ to 255.*--range"):
        rgb(write_raster(tmp_path / "a.tif", RGB.astype(dtype)))


def test_a_16_bit_range_is_refused_for_an_8_bit_image():
    with pytest.raises(InputError, match=r"8-bit.*--range"):
        read_picture(RGB, LEVEL_2A)


def test_many_bands_ask_for_the_bands_and_then_follow_them(tmp_path):
    stack = noise(1, (5, 7, 13))
    path = write_raster(tmp_path / "a.tif", stack)
    with pytest.raises(InputError, match=r"13 bands.*--bands"):
        rgb(path)
    np.testing.assert_array_equal(rgb(path, bands=(4, 3, 2)), stack[..., [3, 2, 1]])
    np.testing.assert_array_equal(rgb(path, bands=(8,)), stack[..., [7, 7, 7]])
    with pytest.raises(InputError, match=r"13 band\(s\), but bands is \[14, 3, 2\]"):
        rgb(path, bands=(14, 3, 2))


def test_near_infrared_tagged_as_alpha_can_be_chosen(tmp_path):
    stack = noise(1, (5, 7, 4))
    stack[0, :, 3] = 0
    path = write_raster(tmp_path / "a.tif", stack)
    np.testing.assert_array_equal(rgb(path, bands=(4, 1, 2)), stack[..., [3, 0, 1]])


@pytest.mark.parametrize(
    "names",
    [
        ("Blue", "Green", "Red"),
        ("B02", "B03", "B04"),
        ("blue (490 nm)", "green (560 nm)", "red (665 nm)", "red edge (705 nm)"),
        ("blue", "green", "red", "coastal_blue", "green_i"),
    ],
)
def test_named_bands_are_put_in_order(tmp_path, names):
    stack = np.dstack([RGB[..., ::-1], noise(1)])[..., : len(names)]
    np.testing.assert_array_equal(rgb(write_raster(tmp_path / "a.tif", stack, names)), RGB)


@pytest.mark.parametrize(
    "names", [("SR_B2", "SR_B3", "SR_B4"), ("NIR", "Red", "Green"), ("b02", "b03", "b04")]
)
def test_false_colour_and_an_unknown_sensors_numbers_are_not_guessed(tmp_path, names):
    with pytest.raises(InputError, match=f"{', '.join(names)}; set bands"):
        rgb(write_raster(tmp_path / "a.tif", RGB, names))


def test_a_vrt_takes_band_names_from_its_sources_unless_they_are_one_file(tmp_path):
    sources = ["a_blue.tif", "a_green.tif", "a_red.tif"]
    for source, band in zip(sources, (2, 1, 0), strict=True):
        write_raster(tmp_path / source, RGB[..., band])
    stack = write_vrt(tmp_path / "stack.vrt", sources, RGB.shape, "Byte")
    np.testing.assert_array_equal(rgb(stack), RGB)
    tile = write_raster(tmp_path / "red_river_B12.tif", RGB)
    rasterio.shutil.copy(tile, tmp_path / "mosaic.vrt", driver="VRT")
    np.testing.assert_array_equal(rgb(tmp_path / "mosaic.vrt"), RGB)


def test_sentinel_2_level_2a_as_it_comes(tmp_path):
    scene = RGB.copy()
    scene[:, :4] = 0
    vrt = write_level_2a(tmp_path, scene)
    with pytest.raises(InputError, match=r"scene\.vrt holds uint16 values from 10\d\d to.*--range"):
        rgb(vrt)
    picture = read_picture(vrt, LEVEL_2A)
    np.testing.assert_array_equal(picture.rgb, scene)
    assert (picture.nodata, picture.clipped) == (0.25, 0)
    assert picture.resolution == pytest.approx(10, rel=1e-3)


def test_a_vrt_names_a_source_that_is_missing_or_is_itself(tmp_path):
    with pytest.raises(InputError, match=r"gone\.tif is not a local file"):
        rgb(write_vrt(tmp_path / "a.vrt", ["gone.tif"], (4, 4)))
    with pytest.raises(InputError, match="its own source"):
        rgb(write_vrt(tmp_path / "b.vrt", ["b.vrt"], (4, 4)))


def test_plain_formats_cannot_point_at_other_files(tmp_path):
    other = write_raster(tmp_path / "other.tif", RGB)
    vrt = write_vrt(tmp_path / "named-like.png", [other.name], RGB.shape, "Byte")
    with rasterio.open(write_raster(tmp_path / "a.tif", RGB), "r+") as raster:
        raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(other))
    for path, problem in ((vrt, "not an image"), (tmp_path / "a.tif", "another file")):
        with pytest.raises(InputError, match=problem):
            read_picture(path, Pixels(), PLAIN_FORMATS)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "jp2"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_cut_file_is_refused_by_name(tmp_path, capfd, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(noise(0, (64, 64, 3))).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"cut\.{suffix} is damaged"):
        rgb(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("image", "problem"),
    [
        ("gone.png", r"gone\.png not found"),
        (".", "not a file"),
        (np.zeros((3, 32, 32), np.uint8), "bands first"),
        (np.zeros((0, 4, 3), np.uint8), "shape"),
        (np.zeros((1, 4, 4, 3), np.uint8), "shape"),
        (None, "give numbers"),
    ],
)
def test_what_is_no_image_is_refused(image, problem):
    with pytest.raises(InputError, match=problem):
        rgb(image)


@pytest.mark.parametrize(
    "settings", [{"bands": (0, 1, 2)}, {"bands": (1, 2)}, {"range": (5, 5)}, {"range": (0, np.inf)}]
)
def test_senseless_settings_are_refused_by_name(settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} is"):
        Pixels(**settings)


def test_a_long_image_is_averaged_down_and_keeps_its_aspect():
    stripes = np.tile(np.array([100, 200], np.uint8), (6, 2048))
    np.testing.assert_array_equal(rgb(stripes), np.full((3, 2048, 3), 150))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    picture = noise(0, (40, 50, 3))
    return picture, write_level_2a(tmp_path_factory.mktemp("scene"), picture)


@given(st.integers(0, 29), st.integers(0, 19), st.integers(1, 21), st.integers(1, 21))
def test_a_window_is_that_part_of_the_picture(scene, left, top, width, height):
    picture, vrt = scene
    with open_image(vrt) as raster:
        part = read_window(raster, LEVEL_2A, Window(left, top, width, height))
    np.testing.assert_array_equal(part.rgb, picture[top : top + height, left : left + width])


def test_a_window_is_resampled_to_a_shape_but_never_stretched_over_the_edge(scene):
    picture, vrt = scene
    with open_image(vrt) as raster:
        half = read_window(raster, LEVEL_2A, Window(10, 20, 20, 20), (10, 10))
        with pytest.raises(InputError, match="does not lie inside"):
            read_window(raster, LEVEL_2A, Window(40, 0, 20, 20), (10, 10))
    blocks = picture[20:, 10:30].reshape(10, 2, 10, 2, 3)
    np.testing.assert_allclose(half.rgb, blocks.mean((1, 3)), atol=0.6)


@pytest.mark.parametrize(
    ("crs", "step", "origin", "metres"),
    [
        ("EPSG:3857", 20, (0, 8_399_738), 10),  # Mercator doubles lengths at 60 degrees north.
        ("EPSG:4326", 1e-4, (0, 0), 11.1),
        ("EPSG:2263", 0.5, (1e6, 2e5), 0.1524),  # in feet
        ("EPSG:4326", 10, (5e5, 5e6), None),  # not on Earth
        (None, 10, (0, 0), None),
    ],
)
def test_resolution_is_measured_on_the_ground(tmp_path, crs, step, origin, metres):
    transform = rasterio.Affine(step, 0, origin[0], 0, -step, origin[1])
    path = write_raster(tmp_path / "a.tif", RGB, crs=crs, transform=transform)
    assert read_picture(path, Pixels()).resolution == (metres and pytest.approx(metres, rel=5e-3))


def summary(image, **settings):
    return summarise_pictures([read_picture(image, Pixels(**settings))])


def test_images_unlike_the_training_images_are_remarked_on(tmp_path):
    trained = summary(write_raster(tmp_path / "a.tif", RGB, **UTM))
    trained = msgspec.json.decode(msgspec.json.encode(trained), type=ImageSummary)
    aerial = {**UTM, "transform": rasterio.Affine(0.3, 0, 500_000, 0, -0.3, 5_800_000)}
    assert trained.differences(summary(noise(1))) == []
    (note,) = trained.differences(summary(write_raster(tmp_path / "b.tif", RGB, **aerial)))
    assert "ground resolution is 0.3 m" in note
    whole = write_raster(tmp_path / "c.tif", noise(0, (200, 200, 3)), **UTM)
    (note,) = trained.differences(summary(whole))
    assert "side is 2,000 m, far outside the training images' (139 to 139)" in note
    (note,) = trained.differences(summary(RGB // 8))
    assert "brightness" in note
    (note,) = trained.differences(summary(RGB, range=(0, 90)))
    assert "black or white" in note


@pytest.mark.parametrize(("scale", "top"), [(1 / 255, 3000), (40, 1)])
def test_a_range_in_another_unit_is_refused_for_each_image(scale, top):
    with pytest.raises(InputError, match=r"holds values around .* another unit.*--range"):
        rgb(RGB.astype(np.float32) * scale, range=(0, top))


def test_a_range_may_flatten_a_cloudy_tile_but_not_the_whole_set():
    clear, cloud = (read_picture(RGB.astype("u2") * 10 + n, LEVEL_2A) for n in (1000, 9000))
    assert summarise_pictures([clear, cloud]).clipped == 0.5
    with pytest.raises(InputError, match=r"100% of the values black or white.*--range"):
        summarise_pictures([cloud, cloud])


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_images_that_declare_a_vast_size_are_refused_under_a_memory_cap(tmp_path):
    write_vast_png(tmp_path / "square.png", 100_000, 100_000)
    write_vrt(tmp_path / "long.vrt", ["square.png"], (1, 400_000_000), "Byte")
    for name, side, count, block in (("square", 200_000, 3, 4096), ("blocks", 64, 3, 32_768)):
        size = {"width": side, "height": side, "count": count, "dtype": "uint8"}
        tiles = {"tiled": True, "blockxsize": block, "blockysize": block, "sparse_ok": True}
        rasterio.open(tmp_path / f"{name}.tif", "w", compress="lzw", **size, **tiles).close()
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
from rsvqa_ext.data import Pixels, read_picture
for path in sys.argv[1:]:
    try:
        read_picture(path, Pixels())
    except ValueError as error:
        print(type(error).__name__, error)
"""
    paths = sorted(tmp_path.iterdir())
    lines = subprocess.check_output([sys.executable, "-c", script, *paths], text=True).splitlines()
    for path, line in zip(paths, lines, strict=True):
        assert line.startswith(f"InputError {path}")
        assert "limit is" in line


def test_a_masked_array_is_read_as_its_file_is(tmp_path):
    values = np.full((3, 20, 20), 2000, np.uint16)
    values[:, :5] = 65535
    profile = {"width": 20, "height": 20, "count": 3, "dtype": "uint16", "nodata": 65535}
    with rasterio.open(tmp_path / "a.tif", "w+", driver="GTiff", **profile) as raster:
        raster.write(values)
        masked = raster.read(masked=True).transpose(1, 2, 0)
    pixels = Pixels(range=(1000, 4000))
    picture, expected = read_picture(masked, pixels), read_picture(tmp_path / "a.tif", pixels)
    assert picture.nodata == expected.nodata == 0.25
    np.testing.assert_array_equal(picture.rgb, expected.rgb)
