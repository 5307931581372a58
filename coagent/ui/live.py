"""Follows the workspace, and tells open pages when to look again. A burst of changes is one notice."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from operator import attrgetter

from coagent import Event, EventsMissed, Indeterminate, Unavailable, Workspace
from coagent.ui.index import Index

RECENT = 500  # events in the activity feed
PAUSE = 0.1  # the least time between notices
PROBE = 3.0  # how often we ask whether the store answers, and how long it gets

_gist = attrgetter("kind", "name", "action", "author")


class Live:
    def __init__(self, ws: Workspace) -> None:
        self.ws, self.index = ws, Index(ws)
        self.events: deque[tuple[Event, int]] = deque(maxlen=RECENT)  # each with how often it happened
        self.in_reach = True
        self._cursor = ws.cursor  # the index is loaded after this
        self._changed, self._next_notice = asyncio.Event(), asyncio.Event()
        self._closed = False

    async def follow(self) -> None:
        after, reload = max(0, self._cursor - RECENT), False
        while True:
            try:
                if reload:
                    after = self._cursor = self.ws.cursor
                    await self.index.load()
                self._changed.set()
                await self._watch(after)
            except EventsMissed:
                pass
            except Unavailable:
                await asyncio.sleep(PROBE)
            reload = True

    async def _watch(self, after: int) -> None:
        """Returns when the whole workspace was replaced."""
        async with aclosing(self.ws.watch(after)) as events:
            async for event in events:
                if event.action != "renewed":
                    self._remember(event)
                self._changed.set()
                if event.cursor > self._cursor:
                    if event.kind == "workspace":
                        return
                    self.index.notice(event)

    def _remember(self, event: Event) -> None:
        """A repeat takes the place of the last event, so that one busy writer does not fill the feed."""
        times = 1
        if self.events and _gist(self.events[-1][0]) == _gist(event):
            times += self.events.pop()[1]
        self.events.append((event, times))

    async def update(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            with suppress(Unavailable):
                await self.index.read_stale()
                if self.index.stale:
                    self._changed.set()
            self._notify()
            await asyncio.sleep(PAUSE)

    async def probe(self) -> None:
        """Silence may mean an outage. This also refreshes what time alone changes, such as renewals."""
        while True:
            await asyncio.sleep(PROBE)
            try:
                async with asyncio.timeout(PROBE):
                    await self.ws.board.counts()
                self.in_reach = True
            except (TimeoutError, Unavailable, Indeterminate):
                self.in_reach = False
            self.index.doubt_conflicts()
            self._changed.set()
            self._notify()

    def _notify(self) -> None:
        self._next_notice.set()
        self._next_notice = asyncio.Event()

    async def notices(self) -> AsyncIterator[None]:
        """One at once. A slow reader gets one for all that it missed."""
        while not self._closed:
            following = self._next_notice
            yield
            await following.wait()

    def close(self) -> None:
        self._closed = True
        self._notify()
