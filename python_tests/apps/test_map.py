import json
import math

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor
from rasterio.features import rasterize
from rasterio.transform import Affine
from rasterio.warp import transform

from python_tests.apps import cases
from python_tests.apps.cases import QUESTIONS, SIDE
from python_tests.data import commands
from rsvqa_ext import InputError, load, map_scene
from rsvqa_ext.apps.drawing import preview
from rsvqa_ext.apps.drawing.palette import answer_colours
from rsvqa_ext.data import BINS, Pixels, open_image, read_picture
from rsvqa_ext.data.pixels import Extent
from rsvqa_ext.inference import tile_reading
from rsvqa_ext.inference.tiling import Tiling

SIX = range(6)


@pytest.fixture
def six():
    """Two rows of three tiles."""
    return cases.mosaic([cases.paint(number) for number in SIX], 3)


def features(path):
    collection = json.loads(path.read_text("utf-8"))
    assert collection.keys() == {"type", "features"}
    return collection["features"]


def confidences(scene_map):
    return [tile.answers[0].confidence for tile in scene_map.tiles]


def signed_area(ring):
    x, y = (np.array(ring) - ring[0]).T
    return np.trapezoid(x, y)


def check_mosaic(run, images, columns, folder):
    """The command, against `ask` on each file and the textbook's projection of its corners."""
    pictures = [read_picture(image, Pixels()).rgb for image in images]
    scene = cases.write(folder / "scene.tif", cases.mosaic(pictures, columns))
    commands.run("map", run, scene, *QUESTIONS, "--out", folder / "map.geojson")
    found, answerer = features(folder / "map.geojson"), load(run, quiet=True)
    expected = [answer for image in images for answer in answerer.ask(image, QUESTIONS)]
    cases.assert_distinct(expected[::2])
    cases.assert_same_answers([feature["properties"] for feature in found], expected)
    a, _, x, _, e, y = cases.MERCATOR[1][:6]
    for number, feature in enumerate(found):
        row, column = divmod(number // len(QUESTIONS), columns)
        steps = (0, 0), (0, 1), (1, 1), (1, 0), (0, 0)
        corners = [(x + a * SIDE * (column + i), y + e * SIDE * (row + j)) for i, j in steps]
        ring = [cases.unproject(*corner) for corner in corners]
        assert feature["geometry"]["type"] == "Polygon"
        np.testing.assert_allclose(feature["geometry"]["coordinates"], [ring], rtol=0, atol=1e-8)
        assert (feature["properties"]["row"], feature["properties"]["column"]) == (row, column)


@pytest.mark.parametrize("model", ["easy2hard", "jgrcan"])
def test_a_mosaic_maps_to_asks_answers_on_its_tiles_corners(
    request, model, tiles, tmp_path, monkeypatch
):
    monkeypatch.setattr(tile_reading, "CHUNK", 4)
    monkeypatch.setattr(tile_reading, "_readers", lambda tiling: 2)
    images = [tiles / f"{number}.tif" for number in SIX]
    check_mosaic(request.getfixturevalue(model), images, 3, tmp_path)


def test_so_does_one_of_real_tiles_and_in_utm_it_is_cut_alike(real_data, tmp_path):
    data = real_data / "rsvqa-lr"
    settings = {"epochs": 1, "val_split": None, "batch_size": 400, "learning_rate": 0.003}
    run = cases.train(tmp_path / "run", data, settings)
    check_mosaic(run, sorted(data.glob("Images_LR/*.tif"))[::40][:6], 2, tmp_path)
    rgb = read_picture(tmp_path / "scene.tif", Pixels()).rgb
    utm = map_scene(run, cases.write(tmp_path / "utm.tif", rgb, cases.UTM), QUESTIONS)
    assert utm.pixels == (SIDE, SIDE)
    found = [feature["properties"] for feature in features(tmp_path / "map.geojson")]
    cases.assert_same_answers(found, [answer for tile in utm.tiles for answer in tile.answers])


@pytest.mark.parametrize(
    ("metres", "pixels"), [(10, 256), (9.6, 256), (10.4, 256), (10.6, 241), (20, 128), (5, 512)]
)
def test_tiles_cover_the_training_ground_unless_within_five_percent(
    answerer, six, tmp_path, metres, pixels
):
    place = "EPSG:32631", Affine(metres, 0, 500_000, 0, -metres, 5_800_000)
    scene_map = map_scene(answerer, cases.write(tmp_path / "s.tif", six, place), QUESTIONS)
    assert scene_map.pixels == pytest.approx((pixels, pixels), abs=0 if pixels == SIDE else 2)


def test_a_finer_scene_gives_the_same_answers(answerer, six, tmp_path):
    height, width = answerer.manifest.pictures.extent.metres
    scale = Affine.scale(0.9996 * width / (2 * SIDE), -0.9996 * height / (2 * SIDE))
    place = "EPSG:32631", Affine(*scale[:2], 500_000, *scale[3:5], 5_800_000)
    fine = cases.write(tmp_path / "fine.tif", six.repeat(2, 0).repeat(2, 1), place)
    expected = [answerer.ask(cases.paint(number), QUESTIONS[0]).confidence for number in SIX]
    assert confidences(map_scene(answerer, fine, QUESTIONS)) == pytest.approx(expected, abs=2e-6)


def test_a_scene_in_degrees_gets_tiles_that_are_square_on_the_ground(answerer, six, tmp_path):
    place = "EPSG:4326", Affine(1 / 5000, 0, 5, 0, -1 / 5000, 60)
    scene_map = map_scene(answerer, cases.write(tmp_path / "s.tif", six, place), QUESTIONS)
    assert scene_map.pixels == pytest.approx((115, 230), abs=1)
    assert scene_map.metres == pytest.approx((2560, 2560), rel=0.01)


def test_without_a_known_resolution_tiles_have_the_training_images_size(six, tmp_path):
    run = cases.train(tmp_path / "run", None, {"epochs": 1, "features.size": 64})
    scene = cases.write(tmp_path / "s.tif", six)
    assert map_scene(run, scene, QUESTIONS).pixels == (128, 128)
    assert map_scene(run, scene, QUESTIONS, tile=200).pixels == (200, 200)


def test_what_is_left_out_or_cut_short_is_counted(easy2hard, answerer, six, tmp_path):
    rgb = six[: SIDE + 192, : 2 * SIDE + 40].copy()
    rgb[:SIDE, :150] = 0
    rgb[:64, SIDE : 2 * SIDE] = 0
    scene, out = cases.write(tmp_path / "s.tif", rgb), tmp_path / "map.geojson"
    printed = commands.run("map", easy2hard, scene, QUESTIONS[0], "--out", out).out
    for words in "3 tiles of 256", "2 of them cut short", "1 mostly nodata, 2 mostly past":
        assert words in printed
    found = [feature["properties"] for feature in features(out)]
    places = [(tile["row"], tile["column"], tile["coverage"]) for tile in found]
    assert places == [(0, 1, 0.75), (1, 0, 0.75), (1, 1, 0.75)]
    padded = np.pad(rgb[SIDE:, :SIDE], ((0, 64), (0, 0), (0, 0)))
    cases.assert_same_answers(found[1:2], [answerer.ask(padded, QUESTIONS[0])])


@given(
    height=st.integers(1, 90),
    width=st.integers(1, 90),
    side=st.integers(16, 50),
    angle=st.floats(0, 360),
    up=st.sampled_from([1, -1]),
)
def test_the_outlines_cover_each_pixel_once(tmp_path_factory, height, width, side, angle, up):
    cos, sin = 10 * math.cos(math.radians(angle)), 10 * math.sin(math.radians(angle))
    place = "EPSG:32733", Affine(cos, -up * sin, 400_000, sin, up * cos, 7_000_000)
    path = tmp_path_factory.getbasetemp() / "turned.tif"
    with open_image(cases.write(path, np.ones((height, width, 1), np.uint8), place)) as raster:
        tiling = Tiling.fit(raster, Extent((side, side), None))
        outlines = tiling.outlines(list(np.ndindex(tiling.grid)))
    covered = np.zeros((height, width), int)
    for number, outline in enumerate(outlines):
        (ring,) = outline["coordinates"]
        assert ring[0] == ring[-1]
        assert signed_area(ring) > 0
        back = list(zip(*transform("EPSG:4326", place[0], *zip(*ring, strict=True)), strict=True))
        shape = {"type": "Polygon", "coordinates": [back]}
        covered += (number + 1) * rasterize([shape], (height, width), transform=place[1], dtype=int)
    rows, columns = np.indices((height, width)) // side
    np.testing.assert_array_equal(covered, 1 + rows * math.ceil(width / side) + columns)


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(("tiled", "readers"), [(True, 5), (False, 1)])
def test_threads_read_each_tile_once(six, tmp_path, monkeypatch, ahead, tiled, readers):
    monkeypatch.setattr("torch.get_num_threads", lambda: 5)
    scene, rasters = cases.write(tmp_path / "s.tif", six, tiled=tiled, compress="deflate"), set()

    def read(own, place):
        rasters.add(own.raster)
        return own.read(place, Pixels())

    with open_image(scene) as raster:
        tiling = Tiling.fit(raster, Extent((64, 64), None))
        with tile_reading.read_chunks(tiling, read, ahead=ahead) as chunks:
            found = sorted(pair for chunk in chunks for pair in chunk.items())
    assert len(rasters) == readers
    np.testing.assert_array_equal(cases.mosaic([picture.rgb for _, picture in found], 12), six)


def test_a_tile_on_the_antimeridian_is_cut_in_two(answerer, six, tmp_path):
    (x,), (y,) = transform("EPSG:4326", "EPSG:32760", [180], [-16.8])
    place = "EPSG:32760", Affine(10, 0, x - 3800, 0, -10, y)
    scene_map = map_scene(answerer, cases.write(tmp_path / "fiji.tif", six, place), QUESTIONS)
    outlines = [tile.outline for tile in scene_map.tiles]
    assert [outline["type"] for outline in outlines] == ["Polygon", "MultiPolygon", "Polygon"] * 2
    areas = [signed_area(ring) for (ring,) in outlines[1]["coordinates"]]
    assert min(areas) > 0
    assert sum(areas) == pytest.approx(signed_area(outlines[0]["coordinates"][0]), rel=1e-3)


def test_a_sixteen_bit_stack_is_read_with_bands_and_range(easy2hard, answerer, six, tmp_path):
    stack = np.dstack([six[..., :1], six[..., ::-1]]).astype(np.uint16) * 10 + 1000
    scene, out = cases.write(tmp_path / "stack.tif", stack), tmp_path / "map.geojson"
    arguments = "map", easy2hard, scene, QUESTIONS[0], "--out", out
    assert "--bands" in commands.run(*arguments, status=2).err
    commands.run(*arguments, "--bands=4,3,2", "--range=1000,3550")
    expected = [answerer.ask(cases.paint(number), QUESTIONS[0]) for number in SIX]
    cases.assert_same_answers([feature["properties"] for feature in features(out)], expected)


def test_more_questions_do_not_run_the_backbone_again(answerer, six, tmp_path):
    seen = []
    answerer.extractor._network.register_forward_hook(lambda _, __, maps: seen.append(len(maps)))
    questions = [f"Is there a pond {number}?" for number in range(60)]
    scene_map = map_scene(answerer, cases.write(tmp_path / "s.tif", six), questions)
    assert sum(seen) == 6
    assert [len(tile.answers) for tile in scene_map.tiles] == [60] * 6


def test_a_scene_is_read_by_windows_with_progress(easy2hard, six, tmp_path, monkeypatch):
    windows, read = [], rasterio.io.DatasetReader.read

    def spy(raster, *bands, window, **options):
        windows.append(max(window.width, window.height))
        return read(raster, *bands, window=window, **options)

    scene, out = cases.write(tmp_path / "s.tif", six), tmp_path / "map.geojson"
    monkeypatch.setattr(rasterio.io.DatasetReader, "read", spy)
    printed = commands.run("map", easy2hard, scene, *QUESTIONS, "--out", out, "--tile=64")
    assert set(windows) == {64}
    assert "Mapping: 32 of 96 tiles Mapping: 64 of 96 tiles" in printed.err
    assert "ground resolution" not in printed.err


def test_a_far_coarser_scene_gets_a_note(easy2hard, six, tmp_path):
    place = "EPSG:32631", Affine(30, 0, 500_000, 0, -30, 5_800_000)
    scene = cases.write(tmp_path / "landsat.tif", six, place)
    printed = commands.run("map", easy2hard, scene, *QUESTIONS, "--out", tmp_path / "m.geojson")
    assert "ground resolution is 30 m" in printed.err


def test_the_preview_colours_each_tile_by_its_answer(answerer, tmp_path):
    grey = np.full((2 * SIDE, 3 * SIDE, 3), 128, np.uint8)
    grey[SIDE:, :SIDE] = 0
    scene_map = map_scene(answerer, cases.write(tmp_path / "s.tif", grey), QUESTIONS)
    tinted = preview._tinted(
        scene_map.overview, scene_map, ["#f00", "#0f0", "#00f", "#0f0", "#f00"]
    )
    cells = np.asarray(tinted.resize((3, 2), Image.Resampling.NEAREST))
    assert cells.argmax(2).tolist() == [[0, 1, 2], [0, 1, 0]]
    assert not cells[1, 0].any()
    ramp = answer_colours([BINS[3], "2", BINS[0], BINS[4]])
    assert list(ramp) == [BINS[0], "2", BINS[3], BINS[4]]
    lightness = [ImageColor.getcolor(colour, "L") for colour in ramp.values()]
    assert lightness == sorted(lightness)


def test_markup_stays_text(awkward, six, tmp_path):
    scene, out = cases.write(tmp_path / f"{cases.AWKWARD_NAME}.tif", six), tmp_path / "[b]$.geojson"
    questions = [f"{cases.AWKWARD} {number}" for number in range(13)]
    assert str(out) in commands.run("map", awkward, scene, *questions, "--out", out).out
    properties = features(out)[0]["properties"]
    assert properties["question"] == questions[0]
    assert properties["answer"].endswith(cases.AWKWARD)
    with Image.open(out.with_suffix(".png")) as drawn:
        drawn.verify()


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        ((None, None), None, "s.tif has no georeference"),
        ((None, cases.UTM[1]), None, "s.tif has no georeference"),
        ((cases.UTM[0], None), None, "s.tif has no georeference"),
        (("EPSG:4326", cases.UTM[1]), None, "s.tif has no georeference"),
        (("EPSG:32631", Affine(500, 0, 3e5, 0, -500, 58e5)), None, "would be 5 x 5 pixels"),
        (("EPSG:32631", Affine(0.1, 0, 5e5, 0, -0.1, 58e5)), None, "has no tile of 25,"),
        (cases.UTM, np.zeros_like, "at least half data"),
    ],
)
def test_a_scene_that_cannot_be_mapped_is_refused(easy2hard, six, tmp_path, place, change, message):
    scene = cases.write(tmp_path / "s.tif", change(six) if change else six, place)
    out = tmp_path / "map.geojson"
    assert message in commands.run("map", easy2hard, scene, "Why?", "--out", out, status=2).err
    assert list(tmp_path.iterdir()) == [scene]


def test_a_vast_scene_is_refused_from_its_header(answerer, tmp_path):
    (tmp_path / "world.vrt").write_text(
        '<VRTDataset rasterXSize="900000" rasterYSize="900000"><SRS>EPSG:3857</SRS>'
        "<GeoTransform>0,10,0,4500000,0,-10</GeoTransform>"
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        map_scene(answerer, tmp_path / "world.vrt", QUESTIONS)


def test_only_an_earlier_map_is_replaced_and_only_by_a_whole_one(answerer, six, tmp_path):
    scene, out = cases.write(tmp_path / "s.tif", six), tmp_path / "map.geojson"
    map_scene(answerer, scene, QUESTIONS, out)
    map_scene(answerer, scene, QUESTIONS[0], out)
    assert len(features(out)) == 6

    Image.fromarray(six).save(tmp_path / "s.png")
    with pytest.raises(InputError, match=r"would replace .*s\.png"):
        map_scene(answerer, scene, QUESTIONS, tmp_path / "s.geojson")

    scene.write_bytes(scene.read_bytes()[:-50_000])
    with pytest.raises(InputError, match=r"s\.tif is damaged"):
        map_scene(answerer, scene, QUESTIONS, out)
    assert len(features(out)) == 6
