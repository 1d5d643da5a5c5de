import shutil
from collections import Counter

import pytest

from python_tests.apps import cases
from python_tests.data import commands
from python_tests.training.cases import read_rows
from rsvqa_ext import InputError, load, report
from rsvqa_ext.apps.reporting.charts import curves_by_type
from rsvqa_ext.data import BINS
from rsvqa_ext.inference.mistakes import _confusion


def show(tab, path):
    """Opens a report, and checks that it needs nothing but itself."""
    requests, errors = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []
    assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def texts(tab, selector):
    return [text.strip() for text in tab.locator(selector).all_text_contents()]


def test_a_report_agrees_with_evaluate_and_with_asking(easy2hard, answerer, tiles, tab, tmp_path):
    out = tmp_path / "report.html"
    assert commands.run("report", easy2hard, "--out", out, "--split=all").out == f"{out}\n"
    show(tab, out)
    scores = commands.result("evaluate", easy2hard, "--split=all")
    both = [scores["overall_accuracy"], scores["shuffled_image_accuracy"]]
    assert texts(tab, ".shuffled b") == [f"{value:.1f}%" for value in both]
    assert texts(tab, ".types b") == [f"{value:.1f}%" for value in scores["by_type"].values()]
    assert "flatters" in texts(tab, ".note")[0]
    assert tab.locator("img[alt$='by epoch']").count() == 4
    settings = dict(zip(texts(tab, "dt"), texts(tab, "dd"), strict=True))
    assert (settings["backbone"], settings["model.easy2hard.gru"]) == ("tiny", "8")

    rows = read_rows(tiles / "questions.csv")
    said = [answerer.ask(tiles / row["image"], row["question"]) for row in rows]
    pairs = list(zip(rows, said, strict=True))
    counted = Counter(
        (row["answer"], answer.answer if answer.answer.isdigit() else "other")
        for row, answer in pairs
        if row["type"] == "count"
    )
    given = texts(tab, ".confusion tr:first-child th")[1:]
    cells = [str(counted[truth, answer]) for truth in "0123" for answer in given]
    assert texts(tab, ".confusion td") == cells
    assert sum(map(int, cells)) == 48

    wrong = sorted((a.confidence, r["image"]) for r, a in pairs if r["answer"] != a.answer)
    surest = list(dict.fromkeys(image for _, image in reversed(wrong)))[:8]
    assert texts(tab, ".mistakes .file") == surest
    shown = (texts(tab, f".mistakes .{part}") for part in ("file", "question", "truth", "said"))
    known = {(r["image"], r["question"], r["answer"], a.answer) for r, a in pairs}
    assert set(zip(*shown, strict=True)) <= known


def test_several_runs_are_compared(easy2hard, jgrcan, tab, tmp_path):
    twin = shutil.copytree(jgrcan, tmp_path / "other" / "easy2hard")
    show(tab, report([easy2hard, load(twin)], tmp_path / "report.html"))
    names = [f"{easy2hard.parent.name}/easy2hard", "other/easy2hard"]
    assert texts(tab, "#comparison a") == texts(tab, "section h1") == names
    expected = [f"{load(run).evaluate().overall_accuracy:.1f}%" for run in (easy2hard, twin)]
    assert texts(tab, "#comparison b") == expected
    differing = texts(tab, "#differences code")
    assert "model.architecture" in differing
    assert "backbone" not in differing


def test_markup_stays_text(awkward, easy2hard, tab, tmp_path):
    show(tab, report([awkward, easy2hard], tmp_path / "report.html"))
    assert texts(tab, "#run-1 h1") == [cases.AWKWARD_NAME]
    assert texts(tab, "#run-1 .file")[0].startswith(cases.AWKWARD_NAME)
    for part in ".question", ".said", ".truth", ".types span", "figcaption span":
        assert cases.AWKWARD.lower() in texts(tab, f"#run-1 {part}")[0].lower()
    assert tab.locator("img[src=x], script").count() == 0


def test_a_run_whose_data_is_gone_still_has_its_curves(tmp_path):
    table = cases.write_table(tmp_path / "data")
    settings = {"epochs": 1, "val_split": None}
    run = cases.train(tmp_path / "run", table, settings, recipe="baseline")
    moved = table.parent.rename(tmp_path / "moved") / table.name
    html = report(run, tmp_path / "report.html").read_text("utf-8")
    assert "data is gone" in html
    assert html.count("by epoch") == 2
    assert "of answers are right" not in html
    assert "of answers are right" in report(run, tmp_path / "r.html", data=moved).read_text("utf-8")


def test_the_curves_are_the_runs_records(answerer):
    epochs = answerer.run.epochs()
    curves = curves_by_type(epochs, lambda epoch: epoch.admitted)
    assert curves["count"] == [(n + 1, epochs[n].admitted["count"]) for n in range(3)]
    assert curves.keys() == {"comp", "count", "position", "presence", "rural_urban"}


def test_many_different_counts_are_shown_in_bins():
    pairs = Counter({(str(number), str(number + 1)): 1 for number in range(12)})
    table = _confusion("count", pairs + Counter({("500", "yes"): 2}))
    assert (table.truths, table.given) == ([*BINS[:4]], [*BINS[:4], "other"])
    assert table.counts == [[0, 1, 0, 0, 0], [0, 9, 1, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0, 2]]


def test_bad_input_is_refused_and_nothing_is_written(easy2hard, tmp_path):
    out = tmp_path / "report.html"
    for arguments, message in [
        (["nowhere", "--out", out], "nowhere does not exist"),
        (["--out", tmp_path / "report.pdf"], ".html"),
        (["--out", out, "--split=dev"], "no split 'dev'"),
    ]:
        assert message in commands.run("report", easy2hard, *arguments, status=2).err
    with pytest.raises(InputError, match="at least one run"):
        report([], out)
    assert not list(tmp_path.iterdir())
