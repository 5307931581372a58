"""A sync graph that runs on an async workspace's own event loop must fail, not hang."""

import asyncio
import threading
from typing import TypeVar

from coagent import InvalidState, Workspace
from coagent.loops import AnyWorkspace, Job, Loop

T = TypeVar("T")

PATIENCE = 30.0


class GraphLoop(Loop):
    def __init__(self, ws: AnyWorkspace) -> None:
        super().__init__(ws)
        self._is_shared = isinstance(ws, Workspace)  # with the program's own code

    def block(self, job: Job[T]) -> T:
        loop = self.ws._replica.loop
        if self._is_shared and not loop.is_closed():
            # `invoke` runs parallel nodes in threads, and blocks the loop while it waits for them.
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            if asyncio._get_running_loop() is loop or not answered.wait(PATIENCE):
                raise InvalidState(
                    "A blocking call is holding up this workspace's event loop. Use `ainvoke` and the "
                    "other async methods, or open the workspace with `coagent.sync.connect`."
                )
        return super().block(job)
