"""The HTTP API: one multipart request for each image."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Form, Response, UploadFile

from rsvqa_ext.apps.drawing.display import encode
from rsvqa_ext.apps.drawing.explanation import draw_explanation
from rsvqa_ext.apps.web.desk import Desk
from rsvqa_ext.data import Picture

Text = Annotated[str, Form()]

_FILE_NAME = re.compile(r"\w[^/\\:\x00-\x1f]{0,59}")


def build_api(desk: Desk, folder: Path) -> APIRouter:
    api = APIRouter(prefix="/api")

    def read(image: UploadFile, bands: str, range: str) -> Picture:
        name = _FILE_NAME.fullmatch(image.filename or "")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = Path(scratch, name[0] if name else "image")
            with path.open("wb") as file:
                shutil.copyfileobj(image.file, file)
            return desk.read(path, bands, range)

    @api.post("/ask")
    def ask(
        image: UploadFile,
        question: Annotated[list[str], Form()],
        bands: Text = "",
        range: Text = "",
    ) -> list[dict[str, Any]]:
        """What `rsvqa ask --json` prints, with each answer's notes."""
        answers = desk.ask(read(image, bands, range), question)
        return [msgspec.structs.asdict(answer) | {"notes": notes} for answer, notes in answers]

    @api.post("/explain")
    def explain(image: UploadFile, question: Text, bands: Text = "", range: Text = "") -> Response:
        """The picture that `rsvqa explain` writes."""
        figure = draw_explanation(desk.explain(read(image, bands, range), question))
        return Response(encode(figure, "PNG", compress_level=1), media_type="image/png")

    return api
