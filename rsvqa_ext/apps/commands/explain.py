"""`rsvqa explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsvqa_ext.apps import options


def explain(
    run: options.RunFolder,
    image: Annotated[Path, Argument(metavar="IMAGE", help="GeoTIFF, JPEG 2000, PNG, JPEG or VRT.")],
    question: Annotated[str, Argument(metavar="QUESTION", help="In quotes.")],
    out: Annotated[Path, Option(metavar="FILE.png", help="The picture to write.")],
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Answer a question, and draw where the model looked."""
    from rsvqa_ext.data import check_image

    check_image(image)  # before torch takes its seconds to load
    from rsvqa_ext.apps import explaining

    answerer = options.open_run(run, device, bands, range, quiet)
    answer = explaining.explain(answerer, image, question, out).explained.answer
    print(f"{out}: {answer} ({answer.confidence:.0%})")
