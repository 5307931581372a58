"""The dashboard's URLs, below its token."""

from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from coagent import CoagentError, InvalidValue, LimitExceeded, NotFound, Unavailable
from coagent.plain import dumps
from coagent.ui.actions import Action
from coagent.ui.live import Live
from coagent.ui.views import VIEWS, Query

BODY_BYTES = 1024 * 1024
STATIC = Path(__file__).parent / "static"
# Not from `mimetypes`: some systems call scripts plain text, and browsers then refuse them.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STATUSES = {InvalidValue: 400, msgspec.DecodeError: 400, NotFound: 404, LimitExceeded: 413, Unavailable: 503}
_ACTIONS: msgspec.json.Decoder[Action] = msgspec.json.Decoder(Action)


def _json(data: object, status: int = 200) -> Response:
    return Response(dumps(data), status, media_type="application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 409)
    return _json({"error": str(error)}, status)


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise LimitExceeded("The dashboard takes at most 1 MiB at a time. Use the library for more.")
    return body


def application(live: Live) -> Starlette:
    files = {path.relative_to(STATIC).as_posix(): path for path in STATIC.rglob("*") if path.suffix in _TYPES}

    async def file(request: Request) -> Response:
        name = request.path_params["name"] or "index.html"
        if name not in files:
            raise NotFound("page", name)
        return Response(files[name].read_bytes(), media_type=_TYPES[files[name].suffix])

    async def read(request: Request) -> Response:
        name = request.path_params["view"]
        if name not in VIEWS:
            raise NotFound("view", name)
        return _json(
            await VIEWS[name](live, msgspec.convert(dict(request.query_params), Query, strict=False))
        )

    async def act(request: Request) -> Response:
        return _json({"message": await _ACTIONS.decode(await _body(request)).do(live.ws)})

    async def changes(request: Request) -> Response:
        async def lines() -> AsyncIterator[str]:
            async for _ in live.notices():
                yield f"retry: 1000\ndata: {live.ws.cursor}\n\n"

        return StreamingResponse(lines(), media_type="text/event-stream")

    routes = [
        Route("/changes", changes),
        Route("/act", act, methods=["POST"]),
        Route("/read/{view}", read),
        Route("/{name:path}", file),
    ]
    return Starlette(routes=routes, exception_handlers={CoagentError: _refuse, msgspec.DecodeError: _refuse})
