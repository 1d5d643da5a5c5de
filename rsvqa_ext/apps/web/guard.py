"""Keeping Gradio to this page's needs. Left alone, it fetches any address given as a file."""

import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import JSONResponse

GRADIO = "/gradio_api/"
FILE = f"{GRADIO}file="
EVENTS = f"{GRADIO}run/"
UPLOADS = f"{GRADIO}upload", f"{GRADIO}upload_progress"
POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"


@dataclass(frozen=True)
class Guard:
    """Middleware that lets a request name no file but one in `folder`."""

    folder: Path

    async def __call__(
        self, request: Request, handle: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if not await self._allows(request):
            return JSONResponse({"detail": "only uploaded files are opened or served"}, 403)
        response = await handle(request)
        response.headers["Content-Security-Policy"] = POLICY
        return response

    async def _allows(self, request: Request) -> bool:
        route: str = request.scope["path"]
        if route.startswith(FILE):
            return self._holds(route.removeprefix(FILE))
        if route.startswith(EVENTS):
            try:
                return all(map(self._holds, _paths(await request.json())))
            except ValueError:
                return False
        return route in UPLOADS or not route.startswith(GRADIO)

    def _holds(self, path: object) -> bool:
        return isinstance(path, str) and Path(os.path.normpath(path)).is_relative_to(self.folder)


def _paths(value: object) -> Iterator[object]:
    """Gradio passes a file as an object with a `path`."""
    if isinstance(value, dict):
        yield from [value["path"]] if "path" in value else []
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _paths(part)
