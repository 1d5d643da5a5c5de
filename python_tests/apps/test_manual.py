"""The examples of the manual's pages on explanations, maps and serving."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from python_tests.apps import cases
from python_tests.data import commands
from rsvqa_ext import load

DOCS = Path(__file__).parents[2] / "docs"
QUESTION = "Is there a pond?"


@pytest.mark.parametrize(
    ("page", "written"),
    [
        ("explain.md", {"why.png", "report.html"}),
        ("maps.md", {"answers.geojson", "answers.png"}),
        ("serve.md", set()),
    ],
)
def test_the_examples_run(page, written, easy2hard, tmp_path, monkeypatch, capsys):
    if page == "serve.md":
        pytest.importorskip("gradio")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.copytree(easy2hard, "demo")
    Path("docs").mkdir()
    shutil.copy(DOCS / "scene.png", "docs")
    cases.write("scene.tif", cases.mosaic([cases.paint(0), cases.paint(1)], 2))
    text, names = (DOCS / page).read_text("utf-8"), {}
    for command in re.findall(r"^rsvqa (.*)", text, re.MULTILINE):
        commands.run(*shlex.split(command))
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert {path.name for path in tmp_path.iterdir()} == {"demo", "docs", "scene.tif", *written}
    answer = load("demo").ask(cases.paint(0) if page == "maps.md" else "docs/scene.png", QUESTION)
    assert answer.answer in capsys.readouterr().out
