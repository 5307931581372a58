"""The changes that the log has made, in order, for watchers."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from msgspec import Struct

from coagent.errors import Damaged, EventsMissed
from coagent.machine.command import Change, Fold
from coagent.machine.fold import apply
from coagent.machine.state import State
from coagent.replica import snapshots
from coagent.replica.blobs import Gone
from coagent.replica.faults import explain
from coagent_transports.protocol import TransportError, Trimmed

if TYPE_CHECKING:
    from coagent.replica.replica import Replica

RECENT_CHANGES = 20_000


class Changes(Struct, gc=False):
    """Those of one entry."""

    cursor: int  # after the last of them
    agent: str
    time: float
    timed: int
    changes: list[Change]

    @classmethod
    def of(cls, fold: Fold) -> Changes:
        return cls(fold.state.cursor, fold.agent, fold.time, fold.timed, fold.changes)

    @property
    def start(self) -> int:
        return self.cursor - len(self.changes)


class Feed:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._recent: deque[Changes] = deque()

    def add(self, fold: Fold) -> None:
        recent, cursor = self._recent, fold.state.cursor
        recent.append(Changes.of(fold))
        while recent[0].cursor < cursor - RECENT_CHANGES:
            recent.popleft()

    def jumped(self) -> None:
        self._recent.clear()

    def _remembers(self, cursor: int) -> bool:
        return cursor >= (self._recent[0].start if self._recent else self._replica.state.cursor)

    async def follow(self, cursor: int) -> AsyncGenerator[Changes, None]:
        """Every entry's changes that reach past `cursor`."""
        while True:
            if not self._remembers(cursor):
                async with aclosing(self._fold_again(cursor)) as older:
                    async for changes in older:
                        cursor = changes.cursor
                        yield changes
                        if self._remembers(cursor):
                            break
                continue
            newer = []
            for changes in reversed(self._recent):
                if changes.cursor <= cursor:
                    break
                newer.append(changes)
            for changes in reversed(newer):
                cursor = changes.cursor
                yield changes
            if not newer:
                await self._replica.changed(None)

    async def _fold_again(self, cursor: int) -> AsyncGenerator[Changes, None]:
        state = await self._state_before(cursor)
        try:
            async with aclosing(self._replica.transport.follow(state.position, state.timestamp)) as runs:
                async for entries in runs:
                    for entry in entries:
                        _, fold = apply(state, *entry)
                        if fold.changes and state.cursor > cursor:
                            cursor = state.cursor
                            yield Changes.of(fold)
        except Trimmed:
            raise EventsMissed(cursor) from None
        except TransportError as error:
            raise explain(error) from None

    async def _state_before(self, cursor: int) -> State:
        replica, state = self._replica, State()
        for name in await snapshots.newest_first(replica.blobs):
            try:
                snapshot = await snapshots.load(replica.blobs, replica.transport.history, name)
            except (Gone, Damaged):
                continue
            if snapshot.cursor <= cursor:
                state = snapshot
                break
        state.upkeep.voided = list(replica.state.upkeep.voided)
        return state
