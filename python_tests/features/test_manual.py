"""The Python examples in the pages on models and features."""

import re
from pathlib import Path

import pytest

from python_tests.features import cases

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["models.md", "features.md"])
def test_the_example_runs(page, tmp_path, monkeypatch):
    for path, name in zip(cases.write_images(tmp_path, 2), ("a.png", "b.png"), strict=True):
        path.rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    exec(example, {})
