from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageColor, ImageDraw

from python_tests.apps import cases
from python_tests.data import commands
from python_tests.training.cases import Table
from rsvqa_ext import explain, load
from rsvqa_ext.apps.drawing import panels
from rsvqa_ext.apps.drawing.display import for_display
from rsvqa_ext.apps.drawing.explanation import draw_explanation
from rsvqa_ext.apps.drawing.palette import BOXES, FAINT
from rsvqa_ext.apps.drawing.sheet import font, wrap
from rsvqa_ext.features import TextEncoder

QUESTION = "Is there a pond in the top left?"


@pytest.fixture
def explained(answerer, tiles):
    return explain(answerer, tiles / "3.tif", QUESTION).explained


def titles(explained):
    return [panel.title for panel in panels.draw_panels(explained)]


@pytest.mark.parametrize("model", ["easy2hard", "jgrcan"])
def test_the_command_draws_the_answer_that_ask_gives(request, model, tiles, tmp_path):
    run, out = request.getfixturevalue(model), tmp_path / "new" / "why.png"
    (asked,) = commands.result("ask", run, tiles / "3.tif", QUESTION)
    printed = commands.run("explain", run, tiles / "3.tif", QUESTION, "--out", out)
    assert printed.out == f"{out}: {asked['answer']} ({asked['confidence']:.0%})\n"
    explained, figure = explain(run, tiles / "3.tif", QUESTION)
    cases.assert_same_answers([asked], [explained.answer])
    shares = [answer.confidence for answer in explained.answers]
    assert shares == sorted(shares, reverse=True)
    with Image.open(out) as written:
        assert written.tobytes() == figure.tobytes()


def test_easy_to_hard_shows_its_attention_and_both_crops(answerer, explained, tiles):
    looked = answerer.model.explain(answerer.batch(answerer.see(tiles / "3.tif")[0], [QUESTION]))
    np.testing.assert_array_equal(explained.grid, looked.grid[0])
    np.testing.assert_array_equal(explained.crops, looked.crops[0])
    assert titles(explained)[1:] == ["Where the model looked", "Box 1, cut out", "Box 2, cut out"]


def test_jgrcan_shows_its_grid_regions_and_words(jgrcan, tiles):
    explained = explain(jgrcan, tiles / "3.tif", QUESTION).explained
    words, weights = zip(*explained.words, strict=True)
    assert " ".join(words) == "is there a pond in the top left"
    totals = [sum(weights), explained.grid.sum(), explained.region_weights.sum()]
    assert totals == pytest.approx([1, 1, 1])
    assert explained.regions.shape == (14, 4)
    assert titles(explained)[1:] == ["Where the model looked", "Regions that it relied on"]


def test_a_text_encoders_tokens_are_named_as_they_were_typed():
    tokenizers = pytest.importorskip("tokenizers")
    words = {"[UNK]": 0, "[SEP]": 1, "[CLS]": 2, "road": 3, "##s": 4}
    encoder = TextEncoder({"model_type": "bert"}, tokenizers.BertWordPieceTokenizer(words).to_str())
    assert encoder.pieces("Any Roads") == ["[CLS]", "Any", "Road", "s", "[SEP]"]


@pytest.mark.parametrize("options", [{"recipe": "baseline"}, {"model": Table}])
def test_a_model_with_nothing_to_show_still_has_its_answers(tiles, tmp_path, options):
    run = cases.train(tmp_path / "run", tiles / "questions.csv", {"epochs": 1}, **options)
    answerer = load(run, model=options.get("model"))
    explained = explain(answerer, cases.paint(0), QUESTION).explained
    assert explained.answer == answerer.ask(cases.paint(0), QUESTION)
    assert titles(explained) == ["The image"]


def test_a_crop_holds_what_its_box_frames():
    image = Image.fromarray(cases.paint(2, 128)).resize((200, 120))
    boxes = np.float32([[0.25, 0.1, 0.75, 0.9], [0.5, 0.5, 1.5, 1.5]])
    inner, jutting = map(np.asarray, panels.cut_crops(image, boxes))
    expected = image.resize(image.size, Image.Resampling.BILINEAR, box=(50, 12, 150, 108))
    assert np.abs(inner.astype(int) - expected).max() <= 1
    np.testing.assert_array_equal(jutting[:60, :100], np.asarray(image)[60:, 100:])
    assert (jutting[60:] == ImageColor.getrgb(FAINT)).all()


def test_boxes_and_attention_are_drawn_where_they_are(explained):
    grid = np.full((4, 4), 0.02, np.float32)
    grid[0, 3] = 0.7
    boxes = np.float32([[0.5, 0.25, 0.75, 1], [2, 2, 3, 3]])
    first, heat, _, outside = panels.draw_panels(replace(explained, grid=grid, crops=boxes))
    cells = np.asarray(heat.image.convert("L").resize((4, 4), Image.Resampling.BOX))
    assert np.unravel_index(cells.argmax(), (4, 4)) == (0, 3)
    inked = [(np.asarray(first.image) == ImageColor.getrgb(c)).all(2) for c in BOXES[:2]]
    rows, columns = np.nonzero(inked[0])
    corners = np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / panels.SIDE
    np.testing.assert_allclose(corners, boxes[0], atol=0.005)
    assert not inked[1].any()
    assert "outside" in outside.caption


def test_nearly_even_attention_is_not_blown_up(explained):
    grid = np.linspace(0.99, 1.01, 16, dtype=np.float32).reshape(4, 4) / 16
    flat = replace(explained.picture, rgb=np.full((8, 8, 3), 128, np.uint8))
    heat = panels.draw_panels(replace(explained, picture=flat, grid=grid))[1]
    assert np.ptp(np.asarray(heat.image.convert("L"))) < 10
    assert "evenly" in heat.caption


def test_a_dark_tile_is_brightened_for_the_eye_and_not_for_the_model(answerer):
    dark = cases.paint(1) // 5 + 10
    explained = explain(answerer, dark, QUESTION).explained
    assert explained.answer == answerer.ask(dark, QUESTION)
    np.testing.assert_array_equal(explained.picture.rgb, dark)
    shown = panels.image_panel(explained.picture)
    assert np.asarray(shown.image).mean() > 2 * dark.mean()
    assert "Brightened" in shown.caption
    bright = Image.fromarray(cases.paint(1))
    assert for_display(bright, cases.SIDE) == (bright, False)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3)])
def test_any_shape_of_image_and_length_of_question_is_drawn(easy2hard, jgrcan, shape):
    for run in easy2hard, jgrcan:
        figure = explain(run, np.zeros(shape, np.uint8), "pond " * 200 + "w" * 5000).figure
        assert max(figure.size) < 3000


def test_markup_is_drawn_letter_for_letter(awkward, tiles, monkeypatch):
    drawn, draw = [], ImageDraw.ImageDraw.text

    def spy(pen, at, text, *style):
        drawn.append(text)
        draw(pen, at, text, *style)

    explained = explain(awkward, tiles / "0.tif", cases.AWKWARD).explained
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", spy)
    draw_explanation(explained)
    assert f"{cases.AWKWARD} {explained.answer.answer[:20]}" in " ".join(drawn)


@given(st.text(max_size=80), st.integers(150, 600))
def test_wrapping_keeps_every_letter_within_the_width(text, width):
    lines = wrap(text, font(20), width, 99)
    assert all(font(20).getlength(line) <= width for line in lines)
    kept = [letter for letter in text if letter.isprintable() and not letter.isspace()]
    assert "".join(lines).replace(" ", "") == "".join(kept)


@pytest.mark.parametrize(
    ("question", "out", "message"),
    [(" ", "why.png", "no words"), ("Why?", "why.jpg", ".png"), ("Why?", "in.png", "being read")],
)
def test_bad_input_is_refused_and_nothing_is_written(easy2hard, tmp_path, question, out, message):
    Image.fromarray(cases.paint(0)).save(image := tmp_path / "in.png")
    before = image.read_bytes()
    printed = commands.run("explain", easy2hard, image, question, "--out", tmp_path / out, status=2)
    assert message in printed.err
    assert (list(tmp_path.iterdir()), image.read_bytes()) == ([image], before)
