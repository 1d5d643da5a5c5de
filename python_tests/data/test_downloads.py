import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from python_tests.data.commands import run
from python_tests.data.files import write_picture, write_rsvqa
from rsvqa_ext.data import download, open_data
from rsvqa_ext.errors import InputError


class Zenodo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        body = self.server.pages.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:10] if self.path == self.server.cut else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Zenodo) as server:
        server.pages, server.requested, server.cut = {}, [], None
        monkeypatch.setenv("RSVQA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(server, folder, name):
    """A record whose archive also holds members that try to leave the folder."""
    splits = ["train", "val", "test", "test_phili"][: 3 if name == "rsvqa-lr" else 4]
    rows = {split: [(n, "presence", "A road?", "yes")] for n, split in enumerate(splits)}
    image = write_picture(folder / "image.tif")
    if name == "rsvqa-lr":
        record, published = 6344334, write_rsvqa(folder / "published", "LR", rows)
        with zipfile.ZipFile(published / "Images_LR.zip", "w") as archive:
            for member in ("Images_LR/0.tif", "Images_LR/1.tif", "../../2.tif", "../../escaped"):
                archive.writestr(member, image.read_bytes())
    else:
        record, published = 6344367, write_rsvqa(folder / "published", "USGS", rows)
        with tarfile.open(published / "Images.tar", "w") as archive:
            for member in ("Data/0.tif", "Data/1.tif", "Data/2.tif", "../../3.tif", "../escaped"):
                archive.add(image, member)
            link = tarfile.TarInfo("Data/4.tif")
            link.type, link.linkname = tarfile.SYMTYPE, str(image)
            archive.addfile(link, io.BytesIO())
    files = {path.name: path.read_bytes() for path in published.iterdir()}
    listed = [
        {"key": key, "size": len(body), "checksum": f"md5:{hashlib.md5(body).hexdigest()}"}
        for key, body in files.items()
    ]
    server.pages |= {f"/{record}/files/{key}/content": body for key, body in files.items()}
    server.pages[f"/{record}"] = json.dumps({"files": listed}).encode()


ARCHIVE = "/6344334/files/Images_LR.zip/content"


@pytest.mark.parametrize(("name", "count"), [("rsvqa-lr", 3), ("rsvqa-hr", 4)])
def test_a_download_opens_and_holds_only_the_data(server, tmp_path, name, count):
    publish(server, tmp_path, name)
    folder = tmp_path / "to" / name
    assert "100%" in run("download", name, "--to", folder).err
    dataset = open_data(folder)
    assert (dataset.name, len(dataset.split("all"))) == (name, count)
    suffixes = sorted(path.suffix for path in (tmp_path / "to").rglob("*") if path.is_file())
    assert suffixes == [".json"] * 3 * count + [".tif"] * count
    assert not list(tmp_path.rglob("escaped"))
    server.requested.clear()
    download(name, folder)
    assert len(server.requested) == 1


@pytest.mark.parametrize("fault", ["wrong checksum", "run the command again"])
def test_a_faulty_transfer_is_not_kept_and_a_second_try_goes_on(server, tmp_path, fault):
    publish(server, tmp_path, "rsvqa-lr")
    sound = dict(server.pages)
    if fault == "wrong checksum":
        server.pages[ARCHIVE] = sound[ARCHIVE][::-1]
    else:
        server.cut = ARCHIVE
    with pytest.raises(InputError, match=fault):
        download("rsvqa-lr", tmp_path / "to", progress=False)
    assert {path.suffix for path in (tmp_path / "to").iterdir()} == {".json"}
    server.pages, server.requested, server.cut = sound, [], None
    download("rsvqa-lr", tmp_path / "to", progress=False)
    assert server.requested == ["/6344334", ARCHIVE]


def test_a_users_own_file_is_never_overwritten(server, tmp_path):
    publish(server, tmp_path, "rsvqa-lr")
    (tmp_path / "LR_split_val_answers.json").write_text("edited")
    with pytest.raises(InputError, match="differs from the published file"):
        download("rsvqa-lr", tmp_path, progress=False)
    assert (tmp_path / "LR_split_val_answers.json").read_text() == "edited"


def test_missing_images_are_added_to_those_already_there(server, tmp_path):
    publish(server, tmp_path, "rsvqa-lr")
    own = write_picture(tmp_path / "to/Images_LR/1.tif", seed=1)
    content = own.read_bytes()
    folder = download("rsvqa-lr", tmp_path / "to", progress=False)
    assert len(open_data(folder).split("all").images) == 3
    assert own.read_bytes() == content
    assert {path.stat().st_mode for path in folder.glob("*.json")} == {own.stat().st_mode}


def test_too_little_room_is_refused_before_fetching(server, tmp_path, monkeypatch):
    publish(server, tmp_path, "rsvqa-lr")
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match="GB free"):
        download("rsvqa-lr", tmp_path / "to")
    assert server.requested == ["/6344334"]


@pytest.mark.parametrize(("name", "problem"), [("rsivqa", "choose from"), ("rsvqa-hr", "404")])
def test_what_is_not_published_is_refused(server, tmp_path, name, problem):
    with pytest.raises(InputError, match=problem):
        download(name, tmp_path / "to")
    assert not (tmp_path / "to").exists()
