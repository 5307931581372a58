"""The simulated store: one log and its blobs, with a clock that can be set."""

import asyncio
from collections.abc import Callable

from coagent_transports import Entry
from coagent_transports.checks import MAX_ENTRY, check_continues


class Store:
    def __init__(self, history: str, clock: Callable[[], float]) -> None:
        self.history, self._clock = history, clock
        self.max_entry = MAX_ENTRY
        self.knows_newest = True  # as SQLite does, and a cluster does not
        self.skew = 0.0
        self.is_full = False
        self.blobs: dict[str, bytes] = {}
        self.sleepers: list[asyncio.Future[None]] = []
        self._entries: list[Entry] = []
        self.trimmed = 0

    @property
    def newest(self) -> int:
        return self.trimmed + len(self._entries)

    def append(self, data: bytes) -> None:
        self._entries.append(Entry(self.newest + 1, int((self._clock() + self.skew) * 1e9), data))
        self.wake_followers()

    def wake_followers(self) -> None:
        sleepers, self.sleepers = self.sleepers, []
        for sleeper in sleepers:
            if not sleeper.done():
                sleeper.set_result(None)

    def read(self, position: int, timestamp: int, limit: int) -> list[Entry]:
        start = max(0, position - self.trimmed - 1)
        entries = self._entries[start : start + limit + 1]
        check_continues(position, timestamp, entries[0][:2] if entries else None)
        return entries[1:] if entries and entries[0].position == position else entries

    def trim(self, before: int) -> None:
        count = max(0, min(before - self.trimmed, len(self._entries)) - 1)
        del self._entries[:count]
        self.trimmed += count
