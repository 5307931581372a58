"""Wakes the tasks of one event loop."""

import asyncio


class Bell:
    """Whoever notes `rings` before looking, and waits for a later one, misses nothing."""

    def __init__(self) -> None:
        self.rings = 0
        self._waiters: list[asyncio.Future[None]] = []

    def ring(self) -> None:
        self.rings += 1
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, seen: int) -> None:
        """Wait for a ring after `seen`. Other tasks always get a turn."""
        if seen != self.rings:
            await asyncio.sleep(0)
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        finally:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
