"""Tasks that sleep until the fold changes something."""

import asyncio

from coagent.machine.command import Fold, Kind

Topic = Kind | tuple[Kind, str] | int | None  # a kind, one object of it, a ticket, or any entry at all


class Waiters:
    def __init__(self) -> None:
        self.sleeping: dict[Topic, dict[asyncio.Future[None], None]] = {}
        self._touched: dict[Topic, None] = {}

    async def wait(self, topic: Topic, seconds: float | None) -> None:
        """May return early, so callers look at the state again."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[None] = loop.create_future()
        futures = self.sleeping.setdefault(topic, {})
        futures[future] = None
        timer = None if seconds is None else loop.call_later(seconds, finish, future)
        try:
            await future
        finally:
            if timer:
                timer.cancel()
            del futures[future]
            if not futures:
                del self.sleeping[topic]

    def note(self, fold: Fold) -> None:
        sleeping = self.sleeping
        for ticket in fold.granted + fold.ended:
            if ticket in sleeping:
                self._touched[ticket] = None
        for change in fold.changes:
            if change.kind in sleeping:
                self._touched[change.kind] = None
            if (topic := (change.kind, change.name)) in sleeping:
                self._touched[topic] = None

    def wake_noted(self) -> None:
        for topic in (None, *self._touched):
            self.wake(topic)
        self._touched.clear()

    def wake(self, topic: Topic) -> None:
        for future in self.sleeping.get(topic, ()):
            finish(future)

    def wake_all(self) -> None:
        for topic in self.sleeping:
            self.wake(topic)


def finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
