"""`rsvqa serve`."""

import signal
from typing import Annotated

from typer import Option

from rsvqa_ext.apps import options


def serve(
    run: options.RunFolder,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free.")] = 7860,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets other machines in, with no login.")
    ] = "127.0.0.1",
    max_upload: Annotated[int, Option(metavar="MB", min=1, help="The largest image.")] = 200,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Serve a web page and an HTTP API that answer questions, until Ctrl-C."""
    from rsvqa_ext.apps import web

    answerer = options.open_run(run, device, bands, range, quiet)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that uploads are deleted
    web.serve(answerer, host=host, port=port, max_upload=max_upload)
