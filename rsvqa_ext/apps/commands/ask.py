"""`rsvqa ask`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from rsvqa_ext.apps import options


def ask(
    run: options.RunFolder,
    image: Annotated[Path, Argument(metavar="IMAGE", help="GeoTIFF, JPEG 2000, PNG, JPEG or VRT.")],
    questions: Annotated[list[str], Argument(metavar="QUESTION...", help="Each in quotes.")],
    json: options.Json = False,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Answer questions about an image."""
    from rsvqa_ext.data import check_image

    check_image(image)  # before torch, which takes seconds to load
    answerer = options.open_run(run, device, bands, range, quiet, cache=True)
    options.note_unquoted(answerer, questions)
    answers = answerer.ask(image, questions)
    if json:
        options.print_json(answers)
        return
    for answer in answers:
        print(f"{answer.question}  {answer} ({answer.confidence:.0%})")
