import re
from pathlib import Path


def test_the_example_in_the_docs_runs():
    page = (Path(__file__).parents[2] / "docs/ops.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["pooled"].shape == (5, 256)
    assert names["maps"].grad.abs().sum() > 0
