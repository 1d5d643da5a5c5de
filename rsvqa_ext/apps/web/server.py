"""Starting and stopping the server, in a temporary folder of its own."""

import ipaddress
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from rsvqa_ext.apps.opening import RunSource, opened
from rsvqa_ext.apps.web.api import build_api
from rsvqa_ext.apps.web.desk import Desk
from rsvqa_ext.apps.web.guard import Guard
from rsvqa_ext.apps.web.page import build_page, look
from rsvqa_ext.errors import InputError

HOST, PORT, MAX_UPLOAD = "127.0.0.1", 7860, 200
FOLDER = "GRADIO_TEMP_DIR"
FORM_BYTES = 1 << 19  # room in a request for all but the image


def serve(
    run: RunSource, *, host: str = HOST, port: int = PORT, max_upload: int = MAX_UPLOAD
) -> None:
    """Print the page's address, and serve until interrupted. `max_upload` is in megabytes."""
    server = serving(run, host=host, port=port, max_upload=max_upload)
    with server as url, suppress(KeyboardInterrupt):
        print(url, flush=True)
        while True:
            time.sleep(3600)


@contextmanager
def serving(
    run: RunSource, *, host: str = HOST, port: int = PORT, max_upload: int = MAX_UPLOAD
) -> Iterator[str]:
    """Serve in the background while the block runs, and give the address. Port 0 is any free."""
    desk = Desk(opened(run))
    with _listen(host, port) as listener, _own_folder() as folder:
        address, port = listener.getsockname()
        app = _build_app(desk, folder, max_upload)
        if ipaddress.ip_address(address).is_loopback:
            # Another site cannot reach the page by pointing its own name at this machine.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", address, host])
        else:
            desk.answerer.reporter.note("anyone who can reach this machine can use the page")
        with _running(app, listener):
            yield f"http://{host or HOST}:{port}"


@contextmanager
def _own_folder() -> Iterator[Path]:
    """Gradio finds its folder through the environment, so a process has one server at a time."""
    before = os.environ.get(FOLDER, "")
    with tempfile.TemporaryDirectory(prefix="rsvqa-") as name:
        os.environ[FOLDER] = os.path.realpath(name)
        try:
            yield Path(os.environ[FOLDER])
        finally:
            os.environ[FOLDER] = before


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host or HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error}); choose another port (--port) or host"
        ) from error


def _build_app(desk: Desk, folder: Path, max_upload: int) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages of documentation load outside scripts
    app.include_router(build_api(desk, folder))
    app.add_exception_handler(InputError, _refuse)
    app.middleware("http")(Guard(folder))
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=(max_upload << 20) + FORM_BYTES)
    gr.mount_gradio_app(
        app,
        build_page(desk, max_upload),
        "/",
        max_file_size=max_upload << 20,
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        mcp_server=False,
        ssr_mode=False,
        show_error=False,
        **look(),
    )
    return app


def _refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@contextmanager
def _running(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise RuntimeError("the server did not start; its own error is above")
        yield
    finally:
        server.should_exit = True
        thread.join()
