import re
from pathlib import Path

import numpy as np
from PIL import Image

from python_tests.data.files import noise, write_level_2a, write_picture

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1]


def test_the_table_and_the_python_of_data_md(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    more = "tiles/3.tif,Is there a harbour?,no,presence,delft\n"
    Path("questions.csv").write_text(example("data.md", "csv") + more)
    for seed, name in enumerate(("0413", "0871", "3")):
        write_picture(tmp_path / f"tiles/{name}.tif", seed)
    exec(example("data.md", "python"), {})
    assert re.search(r"\.tif Is there a harbour\? (yes|no)$", capsys.readouterr().out)


def test_the_python_of_images_md(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = noise(0, (260, 260, 3))
    write_level_2a(tmp_path, picture)
    exec(example("images.md", "python"), {})
    with Image.open("shown.png") as shown:
        np.testing.assert_allclose(shown, picture * (2550 / 3000), atol=0.51)
