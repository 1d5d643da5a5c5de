import shutil

import pytest

from python_tests.apps import cases
from rsvqa_ext import load

# Chromium resolves no name, so that nothing a test does can leave this machine.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """The folder of `0.tif` to `11.tif` and `questions.csv`."""
    return cases.write_table(tmp_path_factory.mktemp("tiles") / "data").parent


@pytest.fixture(scope="session")
def easy2hard(tiles):
    return cases.train(tiles.with_name("easy2hard"), tiles / "questions.csv")


@pytest.fixture(scope="session")
def jgrcan(tiles):
    return cases.train(tiles.with_name("jgrcan"), tiles / "questions.csv", recipe="jgrcan")


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A run with markup in its name, and in every question, answer, type and file name."""

    def change(row):
        return row | {key: f"{row[key]} {cases.AWKWARD}" for key in ("question", "answer", "type")}

    folder = tmp_path_factory.mktemp("awkward")
    table = cases.write_table(folder / "data", cases.AWKWARD_NAME + "{}.tif", change)
    return cases.train(folder / cases.AWKWARD_NAME, table, {"epochs": 1}, recipe="jgrcan")


@pytest.fixture
def answerer(easy2hard):
    return load(easy2hard, device="cpu", quiet=True)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[OFFLINE])


@pytest.fixture
def tab(browser):
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield context.new_page()
