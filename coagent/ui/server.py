"""Runs the dashboard on loopback, inside the caller's event loop."""

import asyncio
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from coagent import Workspace
from coagent.ui.guard import Guard
from coagent.ui.live import Live
from coagent.ui.routes import application

LOOPBACK = "127.0.0.1"
GRACE = 2  # seconds, for requests that are under way at the end


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the program that we run in."""
        yield


async def serve(ws: Workspace, *, port: int = 0, announce: Callable[[str], object] = print) -> None:
    """Serve until cancelled. `announce` gets the URL, which holds the token. Port 0 picks a free one."""
    with socket.create_server((LOOPBACK, port)) as listener:
        port, token, live = listener.getsockname()[1], secrets.token_urlsafe(24), Live(ws)
        await live.index.load()
        config = uvicorn.Config(
            Guard(application(live), port, token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # every path holds the token
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE,
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        jobs = [asyncio.create_task(job()) for job in (live.follow, live.update, live.probe)]
        try:
            announce(f"http://{LOOPBACK}:{port}/{token}/")
            ended, _ = await asyncio.wait([serving, *jobs], return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            live.close()
            server.should_exit = True
            for job in jobs:
                job.cancel()
            await asyncio.gather(serving, *jobs, return_exceptions=True)
