"""Writes benchmarks.md and its chart from the records that pytest-benchmark saved.

python -m benchmarks.page build/benchmarks.json --out docs
"""

import argparse
import json
import operator
from pathlib import Path

import jinja2

from benchmarks.chart import draw
from benchmarks.records import Records

TEMPLATE = Path(__file__).with_name("page.md.jinja")


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 3 else f"{ratio:.2f}×"


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a folder")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    arguments = parser.parse_args()

    records = Records(json.loads(arguments.records.read_text()), arguments.device)
    pages = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters.update(times=times, ms=milliseconds, percent=percent, count="{:,.0f}".format)
    pages.tests["contains"] = operator.contains
    text = pages.from_string(TEMPLATE.read_text()).render(records=records)
    (arguments.out / "benchmarks.md").write_text(text)
    draw(records, times, arguments.out / "benchmarks.png")
    print(arguments.out / "benchmarks.md")


if __name__ == "__main__":
    main()
