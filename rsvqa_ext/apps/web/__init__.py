"""`rsvqa_ext.serve`: a web page and an HTTP API over one run."""

from importlib.util import find_spec

from rsvqa_ext.errors import InputError

if find_spec("gradio") is None:
    raise InputError('the web page needs Gradio: in the clone, run pip install ".[serve]"')

from rsvqa_ext.apps.web.server import serve, serving

__all__ = ["serve", "serving"]
