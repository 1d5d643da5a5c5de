import io
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import requests
from PIL import Image

import rsvqa_ext
from python_tests.apps import cases
from python_tests.apps.cases import QUESTIONS
from python_tests.data import commands

pytest.importorskip("gradio")


@pytest.fixture(scope="module")
def server(easy2hard):
    with rsvqa_ext.serving(easy2hard, port=0, max_upload=1) as url:
        yield url


@pytest.fixture
def bystander():
    """A port that the server must never call."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/tile.tif"
        with pytest.raises(BlockingIOError):
            listener.accept()


def call(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.request(method, url, timeout=60, **options)


def post(url, image, question, route="ask", name=None, **fields):
    content = image if isinstance(image, bytes) else image.read_bytes()
    files = {"image": (name or "tile.tif", content)}
    return call("POST", f"{url}/api/{route}", files=files, data={"question": question, **fields})


def press_ask(url, path, question, session="visitor"):
    """What the page's button sends."""
    events = call("GET", f"{url}/config").json()["dependencies"]
    (number,) = [e["id"] for e in events if {on for _, on in e["targets"]} == {"click", "submit"}]
    data = [{"path": str(path), "meta": {"_type": "gradio.FileData"}}, "", "", question]
    request = {"fn_index": number, "session_hash": session, "data": data}
    return call("POST", f"{url}/gradio_api/run/predict", json=request)


def upload(url, image):
    files = {"files": (image.name, image.read_bytes())}
    return call("POST", f"{url}/gradio_api/upload", files=files).json()[0]


def choose(tab, image):
    if tab.locator("#upload .file-preview").count():
        tab.locator("#upload").get_by_label("Clear").click()
        tab.locator("#result :is(.card, .note)").first.wait_for(state="detached")
    tab.set_input_files("#upload input[type=file]", image)
    tab.locator("#result :is(.card, .note)").first.wait_for()


def ask(tab, question):
    tab.get_by_label("Your question").fill(question)
    tab.get_by_role("button", name="Ask", exact=True).click()


def wait_for(tab, selector, text):
    tab.locator(selector).filter(has_text=text).wait_for()


def read_answer(tab, question):
    wait_for(tab, "#asked", question)
    return tab.inner_text("#answer"), tab.inner_text("#confidence")


def test_the_page_answers_as_ask_does_and_outlives_bad_input(
    server, easy2hard, tiles, tab, tmp_path
):
    def expected(image, question):
        (answer,) = commands.result("ask", easy2hard, image, question)
        return answer["answer"], f"{answer['confidence']:.0%} confidence"

    addresses, complaints = [], []
    tab.on("request", lambda request: addresses.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.goto(server)
    ask(tab, "")
    wait_for(tab, "#message", "Add an image")
    tab.set_input_files("#upload input[type=file]", tiles / "1.tif")
    tab.locator("#result img").wait_for()
    ask(tab, QUESTIONS[0])
    assert read_answer(tab, QUESTIONS[0]) == expected(tiles / "1.tif", QUESTIONS[0])
    assert tab.locator("#result img").count() == 4

    ask(tab, "  ")
    wait_for(tab, "#message", "Type a question")
    (cut := tmp_path / "cut.tif").write_bytes((tiles / "1.tif").read_bytes()[:9000])
    choose(tab, cut)
    assert tab.inner_text("#message").startswith("cut.tif is damaged")

    choose(tab, cases.write(tmp_path / "deep.tif", cases.paint(2).astype(np.uint16) * 10))
    wait_for(tab, "#message", "set range")
    tab.get_by_role("button", name="16-bit").click()
    tab.get_by_label("Range").fill("0, 2550")
    example = rsvqa_ext.load(easy2hard).manifest.data.examples[2]
    tab.get_by_role("button", name=example).click()
    assert read_answer(tab, example) == expected(tiles / "2.tif", example)
    assert tab.get_by_label("Your question").input_value() == example

    assert all(address.startswith((server, "data:", "blob:")) for address in addresses)
    assert not [text for text in complaints if "Content Security Policy" in text]


def test_eight_clients_at_once_each_get_their_own_answer(server, answerer, tiles):
    asked = [(tiles / f"{n}.tif", QUESTIONS[n % 2] + " pond" * n) for n in range(8)]
    expected = [answerer.ask(image, question) for image, question in asked]
    cases.assert_distinct(expected)
    alone = [press_ask(server, upload(server, image), text).json()["data"] for image, text in asked]
    together = Barrier(8)

    def visit(number):
        image, question = asked[number]
        together.wait()
        (answer,) = post(server, image, question).json()
        together.wait()
        return answer, press_ask(server, upload(server, image), question, str(number)).json()[
            "data"
        ]

    with ThreadPoolExecutor(8) as pool:
        answers, pages = zip(*pool.map(visit, range(8)), strict=True)
    cases.assert_same_answers(answers, expected)
    assert list(pages) == alone
    for (html,), answer in zip(pages, expected, strict=True):
        assert f'"asked">{answer.question}<' in html
        assert f'"answer">{answer.answer}<' in html


def test_the_api_asks_and_explains(server, answerer, tiles):
    questions = [*QUESTIONS, "Is there a zebra?"]
    answers = post(server, tiles / "4.tif", questions, name="../../odd name").json()
    cases.assert_same_answers(answers, answerer.ask(tiles / "4.tif", questions))
    assert ["zebra" in "".join(answer["notes"]) for answer in answers] == [False, False, True]
    drawn = Image.open(io.BytesIO(post(server, tiles / "4.tif", QUESTIONS[0], "explain").content))
    figure = rsvqa_ext.explain(answerer, tiles / "4.tif", QUESTIONS[0]).figure
    assert np.abs(np.asarray(drawn, int) - figure).mean() < 0.01


@pytest.mark.parametrize(
    ("question", "fields", "message"),
    [
        (" ", {}, "Type a question"),
        ("?", {}, "no words"),
        (["Why?"] * 101, {}, "at most 100"),
        ("Why?", {"bands": "4,3,2"}, "tile.tif has 3 band(s)"),
        ("Why?", {"range": "dark"}, "range"),
    ],
)
def test_the_api_says_what_is_wrong(server, tiles, question, fields, message):
    response = post(server, tiles / "0.tif", question, **fields)
    assert response.status_code == 400
    assert message in response.json()["detail"]
    assert os.environ["GRADIO_TEMP_DIR"] not in response.text


def test_formats_are_judged_by_content(server, answerer, tiles, tmp_path):
    (vrt := tmp_path / "mosaic.tif").write_text(
        '<VRTDataset rasterXSize="256" rasterYSize="256"><VRTRasterBand dataType="Byte" band="1">'
        f"<SimpleSource><SourceFilename>{tiles / '0.tif'}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )
    assert answerer.ask(vrt, QUESTIONS[0]).answer  # which the server must not give
    assert "is not an image" in post(server, vrt, QUESTIONS[0]).json()["detail"]
    assert "is not an image" in press_ask(server, upload(server, vrt), QUESTIONS[0]).text
    assert post(server, tiles / "0.tif", QUESTIONS[0], name="tile.vrt").ok


def test_only_uploads_are_served_or_opened(server, tiles, bystander):
    folder, own = Path(os.environ["GRADIO_TEMP_DIR"]), upload(server, tiles / "0.tif")
    assert call("GET", f"{server}/gradio_api/file={own}").content == (tiles / "0.tif").read_bytes()
    for path in tiles / "0.tif", folder / os.path.relpath(tiles / "0.tif", folder), bystander:
        quoted = requests.utils.quote(str(path), safe="")
        refusals = [call("GET", f"{server}/gradio_api/{way}={quoted}") for way in ("file", "proxy")]
        for refusal in *refusals, press_ask(server, path, QUESTIONS[0]):
            assert (refusal.status_code, "only uploaded" in refusal.text) == (403, True)


def test_large_uploads_and_other_host_names_are_refused(server):
    large = bytes(1_600_000)
    assert post(server, large, "Why?").status_code == 413
    assert call("POST", f"{server}/gradio_api/upload", files={"files": large}).status_code == 413
    assert call("GET", server, headers={"Host": "elsewhere.invalid"}).status_code == 400
    assert call("GET", f"{server}/config").json()["analytics_enabled"] is False


def test_a_port_in_use_is_refused(server, easy2hard):
    port = int(server.rpartition(":")[2])
    with pytest.raises(rsvqa_ext.InputError, match="--port"):
        rsvqa_ext.serve(easy2hard, port=port)


def test_the_command_keeps_markup_as_text_and_cleans_up(awkward, tiles, tab, tmp_path):
    command = [sys.executable, "-m", "rsvqa_ext", "serve", awkward, "--port=0"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            tab.goto(url)
            name, content = f"{cases.AWKWARD_NAME}.tif", (tiles / "0.tif").read_bytes()
            choose(tab, {"name": name, "mimeType": "image/tiff", "buffer": content})
            ask(tab, cases.AWKWARD)
            assert read_answer(tab, cases.AWKWARD)[0].endswith(cases.AWKWARD)
            assert cases.AWKWARD in tab.inner_text("#examples")
            assert cases.AWKWARD_NAME in tab.inner_text("#heading")
            assert cases.AWKWARD_NAME in tab.inner_text("#upload")
            assert "sum" in tab.inner_text(".words")
            assert (tab.title(), tab.locator("img[src=x], .katex").count()) == ("Ask an image", 0)
            assert list(tmp_path.glob("rsvqa-*/*/*.tif"))
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert not list(tmp_path.glob("rsvqa-*"))


def test_without_gradio_the_command_says_how_to_get_it(easy2hard, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    monkeypatch.delitem(sys.modules, "rsvqa_ext.apps.web", raising=False)
    monkeypatch.delattr("rsvqa_ext.apps.web", raising=False)
    assert ".[serve]" in commands.run("serve", easy2hard, status=2).err
