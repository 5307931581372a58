"""Folding the log into this process's state, through trims and outages."""

import asyncio
from contextlib import aclosing
from typing import Protocol

from coagent.errors import Damaged, HistoryChanged, Unavailable
from coagent.machine import wire
from coagent.machine.command import Fold
from coagent.machine.fold import apply
from coagent.machine.state import State
from coagent.replica import snapshots
from coagent.replica.blobs import Blobs
from coagent.replica.faults import RETRY, explain
from coagent_transports.protocol import Transport, TransportError, Trimmed

SNAPSHOT_SEARCHES = 10  # compaction can delete a snapshot between our listing and our reading it
STALE_SEARCHES = 200  # a cluster's deposed leader lists old blobs for the seconds until it steps down


class Listener(Protocol):
    def applied(self, message: wire.Message, fold: Fold) -> None:
        """After each entry."""

    def caught_up(self) -> None:
        """After each run of entries, before any other task sees the state."""

    def jumped(self) -> None:
        """The state is a snapshot's now, and the entries in between were never seen."""


class Follower:
    def __init__(self, transport: Transport, blobs: Blobs, listener: Listener) -> None:
        self._transport, self._blobs, self._listener = transport, blobs, listener
        self.state = State()

    async def start(self) -> None:
        state, _ = await snapshots.load_newest(self._blobs, self._transport.history)
        self.state = state or self.state

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except Trimmed:
                await self._jump()
            except TransportError as error:
                raise explain(error) from None

    async def _follow(self) -> None:
        state, listener = self.state, self._listener
        async with aclosing(self._transport.follow(state.position, state.timestamp)) as runs:
            async for entries in runs:
                for position, timestamp, data in entries:
                    message, fold = apply(state, position, timestamp, data)
                    if message is not None:
                        listener.applied(message, fold)
                listener.caught_up()

    async def _jump(self) -> None:
        position, searches = self.state.position, 0
        while True:
            try:
                state, damage = await snapshots.load_newest(self._blobs, self._transport.history, position)
            except Unavailable:
                await asyncio.sleep(RETRY)
                continue
            if state is not None:
                break
            searches += 1
            if searches >= (SNAPSHOT_SEARCHES if damage else STALE_SEARCHES):
                raise damage or Damaged("is gone, and no snapshot covers it", position=position + 1)
            await asyncio.sleep(RETRY)
        if position and state.upkeep.voided != self.state.upkeep.voided:
            raise HistoryChanged("The workspace was repaired while this connection was away. Connect again.")
        self.state = state
        self._listener.jumped()
        self._listener.caught_up()
