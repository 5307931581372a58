"""Frameworks pick their own threads and event loops. A workspace's handles belong to one loop."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from coagent import InvalidValue, Workspace, sync
from coagent.sync.bridge import call

AnyWorkspace = Workspace | sync.Workspace
T = TypeVar("T")
Job = Callable[[Workspace], Coroutine[Any, Any, T]]


class Loop:
    """Runs jobs that use the async API, whichever kind of workspace was given."""

    def __init__(self, ws: AnyWorkspace) -> None:
        if not isinstance(ws, AnyWorkspace):
            raise InvalidValue(f"Expected the workspace of a `connect` block, not {type(ws).__name__}.")
        self.ws: Workspace = ws._inner if isinstance(ws, sync.Workspace) else ws

    async def run(self, job: Job[T]) -> T:
        loop = self.ws._replica.loop
        if asyncio.get_running_loop() is loop or loop.is_closed():
            return await job(self.ws)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job(self.ws), loop))

    def block(self, job: Job[T]) -> T:
        return call(self.ws._replica, lambda: job(self.ws))
