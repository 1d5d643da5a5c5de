"""The page. All that a visitor or a run supplies reaches it through escaping templates."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from rsvqa_ext.apps.drawing.palette import ACCENT
from rsvqa_ext.apps.drawing.panels import Panel, draw_panels, image_panel
from rsvqa_ext.apps.templating import render
from rsvqa_ext.apps.web.desk import MAX_LETTERS, Desk
from rsvqa_ext.errors import InputError
from rsvqa_ext.inference.explaining import Explained

Text = str | None  # a field that was never touched is None

KEEP_UPLOADS = 3600  # seconds
# Plain requests with no queue to hold open; the desk makes them take turns.
EVENT: dict[str, Any] = {
    "queue": False,
    "trigger_mode": "always_last",
    "api_visibility": "undocumented",
}


def look() -> dict[str, Any]:
    """The theme and styles, with the visitor's own fonts."""
    theme = gr.themes.Base(
        primary_hue="sky",
        neutral_hue="slate",
        radius_size="lg",
        font=["system-ui", "sans-serif"],
        font_mono=["ui-monospace", "monospace"],
    ).set(body_background_fill="#f6f8fa", button_primary_background_fill=ACCENT)
    return {"theme": theme, "css": render("page.css")}


def build_page(desk: Desk, upload_megabytes: int) -> gr.Blocks:
    manifest = desk.answerer.manifest
    show, ask = partial(_show, desk), partial(_ask, desk)
    page = gr.Blocks(
        title="Ask an image", analytics_enabled=False, delete_cache=(600, KEEP_UPLOADS)
    )
    page.state_session_capacity = 200  # Gradio keeps each visitor's last result, pictures and all
    with page:
        name = desk.answerer.run.path.resolve().name
        gr.HTML(render("heading.html", name=name, manifest=manifest), elem_id="heading")
        with gr.Row():
            with gr.Column(scale=2):
                label = f"GeoTIFF, JPEG 2000, PNG or JPEG, up to {upload_megabytes:,} MB"
                upload = gr.File(label=label, height=144, elem_id="upload")
            with gr.Column(scale=3):
                question = gr.Textbox(label="Your question", max_lines=1, max_length=MAX_LETTERS)
                button = gr.Button("Ask", variant="primary")
        with gr.Row(elem_id="examples"):
            examples = [gr.Button(text, size="sm") for text in manifest.data.examples]
        result = gr.HTML(elem_id="result")
        with gr.Accordion("For 16-bit or multispectral images", open=False), gr.Row():
            bands = gr.Textbox(label="Bands", info="Red, green, blue, such as 4,3,2", max_lines=1)
            range = gr.Textbox(label="Range", info="Black and white, such as 0,3000", max_lines=1)

        image = [upload, bands, range]
        gr.on(
            [upload.change, bands.submit, range.submit], show, [*image, question], result, **EVENT
        )
        gr.on([button.click, question.submit], ask, [*image, question], result, **EVENT)
        for example in examples:
            example.click(None, example, question, js="text => text", **EVENT)
            example.click(ask, [*image, example], result, **EVENT)
    return page


def _show(desk: Desk, path: str | None, bands: Text, range: Text, question: Text) -> str:
    """A new image is asked the question that is already there."""
    if path is None:
        return ""
    return _respond(desk, path, bands, range, question if question and question.strip() else None)


def _ask(desk: Desk, path: str | None, bands: Text, range: Text, question: Text) -> str:
    if path is None:
        return _result(message="Add an image first.")
    return _respond(desk, path, bands, range, question or "")


def _respond(desk: Desk, path: str, bands: Text, range: Text, question: Text) -> str:
    picture = None
    with desk.turn:  # to the end, or an upload's picture could arrive after the answer about it
        try:
            picture = desk.read(Path(path), bands or "", range or "")
            if question is None:
                return _result([image_panel(picture)], desk.prepare(picture))
            explained = desk.explain(picture, question)
        except InputError as error:
            return _result([image_panel(picture)] if picture else [], message=str(error))
        return _result(draw_panels(explained), explained.notes, explained)


def _result(
    panels: Sequence[Panel] = (),
    notes: Sequence[str] = (),
    explained: Explained | None = None,
    message: str | None = None,
) -> str:
    return render("result.html", panels=panels, notes=notes, explained=explained, message=message)
