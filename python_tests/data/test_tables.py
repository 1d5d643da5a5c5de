import shutil

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from python_tests.data.files import HEADER, write_csv, write_picture
from python_tests.data.forms import FORMS, write_workbook
from rsvqa_ext.data import DataSettings, open_data
from rsvqa_ext.errors import InputError

ROWS = [
    ["tiles/0.png", "Is there a café, or a château?", "None"],
    ["tiles/1.png", 'Which road; the "A7"?', "007"],
    ["tiles/é.png", "Größe – in m²?", "NA"],
    ["tiles/0.png", "How many roads\nare there?", "3"],
]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    for seed, name in enumerate([*range(30), "é"]):
        write_picture(folder / f"{name}.png", seed)
    return folder


@pytest.fixture
def folder(tmp_path, pictures):
    shutil.copytree(pictures, tmp_path / "tiles")
    return tmp_path


def cells(path, split="all"):
    questions = open_data(path).split(split)
    images = [str(questions.images[i].relative_to(path.parent)) for i in questions.image_index]
    columns = (images, questions.text.tolist(), questions.answers.tolist())
    return [list(row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_questions(folder, form):
    assert cells(FORMS[form](folder, [HEADER, *ROWS])) == ROWS


WORDS = ["café", "Straße", "año", "forêt", "m²", "20°", "it’s", "a,b", 'a"b', "a;b", "road", "€5"]  # noqa: RUF001


@given(
    st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
)
def test_text_survives_any_encoding_and_delimiter(pictures, texts, encoding, delimiter):
    rows = [["0.png", text, text] for text in texts]
    path = write_csv(pictures / "a.csv", [HEADER, *rows], encoding, delimiter=delimiter)
    assert cells(path) == rows


@pytest.mark.parametrize("text", ["What Zürich?,€5", "What €5?,½"])
def test_utf_8_is_never_taken_for_windows_1252(folder, text):
    (folder / "a.csv").write_bytes(f"image,question,answer\ntiles/0.png,{text}".encode())
    assert cells(folder / "a.csv") == [["tiles/0.png", *text.split(",")]]


def test_a_long_cell_in_another_column_is_no_obstacle(folder):
    rows = [[*HEADER, "WKT"], [*ROWS[0], "POLYGON((" + "4.5 52.1," * 20_000 + "4.5 52.1))"]]
    assert cells(write_csv(folder / "a.csv", rows)) == ROWS[:1]


def test_a_remark_beside_a_workbooks_table_is_an_unnamed_column(folder):
    path = write_workbook(folder / "a.xlsx", [HEADER, [*ROWS[0], *[None] * 900, "check"], ROWS[1]])
    assert cells(path) == ROWS[:2]
    assert open_data(path).sheet.header == [*HEADER, ""]


def test_typed_cells_are_read_as_they_are_shown(folder):
    answers = [3.0, 0.1 + 0.2, True, 0, 7]
    path = write_workbook(folder / "a.xlsx", [HEADER, *(["tiles/0.png", "q", a] for a in answers)])
    book = openpyxl.load_workbook(path)
    book["questions"]["C6"].number_format = "000"
    book.save(path)
    assert [row[2] for row in cells(path)] == ["3", "0.3", "true", "0", "007"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no header row"),
        ("file,question,answer\ntiles/0.png,q,a", "no header row with the columns image"),
        ("image,question,answer\n\n", "no rows"),
        ("image,question\ntiles/0.png,q", "no answer column"),
        ("image,question,answer,Answer\ntiles/0.png,q,a,b", "2 columns named answer"),
        ("T\n\nimage,question,answer\n\ntiles/x.png,q,a", "row 5: image 'tiles/x.png' not found"),
        ("image,question,answer\n,q,a", "row 2: no image"),
        ("image,question,answer\ntiles/0.png,,a", "row 2: no question"),
        ("image,question,answer\ntiles/0.png,q,a\ntiles/0.png,?,a", "row 3: .* no words"),
        (f"image,question,answer\ntiles/0.png,{'w ' * 257},a", "row 2: .* limit of 256"),
        ("image,question,answer\ntiles/0.png,q,a\ntiles/0.png,q, ", "row 3: no answer"),
        ("image,question,answer\ntiles/0.png,q,#REF!", "row 2: .* formula error"),
        ("image,question,answer\ntiles/0.png,a, or b,a", "row 2: 4 cells under a header of 3"),
        ('image,question,answer\ntiles/0.png,q,"a\ntiles/1.png,q,a\n', "row 2: .* double quotes"),
        ("image,question,answer,group\ntiles/0.png,q,a,x\ntiles/0.png,q,a,y", "row 3: .* groups"),
    ],
)
def test_a_faulty_table_is_refused_by_row(folder, text, problem):
    (folder / "a.csv").write_text(text)
    with pytest.raises(InputError, match=rf"a\.csv.*{problem}"):
        cells(folder / "a.csv")


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.jsonl", '{"image": "tiles/0.png", "question": "q"}\n{"image"', "row 2"),
        ("a.jsonl", '{"image": "tiles/0.png", "question": "q", "answer": [1]}', "several values"),
        ("a.xlsx", "image,question", "not an xlsx file"),
        ("a.xls", "", "not in a known format"),
    ],
)
def test_a_faulty_file_is_refused(folder, name, text, problem):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=problem):
        cells(folder / name)


def test_a_missing_path_and_an_unknown_folder_are_refused(folder):
    with pytest.raises(InputError, match="gone not found"):
        open_data(folder / "gone")
    with pytest.raises(InputError, match="not in a known format"):
        open_data(folder)


def test_questions_without_answers_can_be_read_for_prediction(folder):
    path = write_csv(folder / "a.csv", [HEADER[:2], [folder / "tiles/3.png", "Any roads?"]])
    questions = open_data(path).split("all", answered=False)
    assert (questions.images, questions.answers) == ([folder / "tiles/3.png"], None)


def thirty(*extra):
    """Two questions on each of 30 images; `extra` gives further cells from the image's number."""
    return [[f"tiles/{n}.png", q, "yes", *(f(n) for f in extra)] for n in range(30) for q in "ab"]


def split_images(path, **settings):
    dataset = open_data(path, DataSettings(**settings))
    return {name: {p.name for p in dataset.split(name).images} for name in dataset.splits}


def test_drawn_splits_follow_the_seed_and_not_the_order_of_rows(folder):
    path = write_csv(folder / "a.csv", [HEADER, *thirty()])
    splits = split_images(path)
    assert [len(images) for images in splits.values()] == [24, 3, 3]
    assert len(set.union(*splits.values())) == 30
    assert split_images(write_csv(folder / "b.csv", [HEADER, *thirty()[::-1]])) == splits
    assert split_images(path, split_seed=1) != splits
    assert open_data(path).drawn


@pytest.mark.parametrize("seed", range(5))
def test_copies_and_groups_stay_in_one_split(folder, seed):
    for number in range(15):
        shutil.copy(folder / f"tiles/{number}.png", folder / f"tiles/{number + 15}.png")
    rows = [[*HEADER, "group"], *thirty(lambda n: f"scene {n // 3}" if n < 15 else "")]
    for images in split_images(write_csv(folder / "a.csv", rows), split_seed=seed).values():
        scenes = {int(name.removesuffix(".png")) % 15 // 3 for name in images}
        assert len(images) == 6 * len(scenes) > 0


def test_too_few_images_to_split_are_refused(folder):
    with pytest.raises(InputError, match="2 different images or groups are too few"):
        split_images(write_csv(folder / "a.csv", [HEADER, *thirty()[:4]]))


def test_named_splits_are_kept_and_validation_is_drawn_from_train(folder):
    rows = [[*HEADER, "split"], *thirty(lambda n: "Training " if n < 20 else "TEST")]
    splits = split_images(write_csv(folder / "a.csv", rows))
    assert [len(splits[name]) for name in ("train", "val", "test")] == [18, 2, 10]
    assert splits["test"] == {f"{n}.png" for n in range(20, 30)}
    (note,) = open_data(folder / "a.csv").notes
    assert "no val split" in note


@pytest.mark.parametrize("typo", ["trian", ""])
def test_a_mistyped_split_is_refused(folder, typo):
    rows = [[*HEADER, "split"], *thirty(lambda n: typo if n == 1 else "train")]
    with pytest.raises(InputError, match=f"row 4: the split is '{typo}'"):
        cells(write_csv(folder / "a.csv", rows), "train")


def test_splits_that_share_a_group_are_remarked_on(folder):
    columns = thirty(lambda n: "train" if n < 15 else "val", lambda n: n // 2)
    (note,) = open_data(write_csv(folder / "a.csv", [[*HEADER, "split", "group"], *columns])).notes
    assert "1 image(s) or group(s) are in train and in another split" in note
