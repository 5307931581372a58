"""Follows the log through one consumer after another, and trusts none of them.

A consumer silently skips a purged range and knows nothing of histories. So each one starts at the last
entry that was yielded, to compare it, and every position is checked.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence

from ..bell import Bell
from ..checks import check_continues
from ..protocol import Denied, Entry, Full, Interrupted, Replaced, Unreachable
from . import api, direct
from .consumer import HEARTBEAT_SECONDS, Consumer
from .streams import Extent, Log

RETRY_SECONDS = 0.1
DIRECT_POLL_SECONDS = 0.02
IDLE_CHECK_SECONDS = 2.0
DOUBT_SECONDS = 2.0


def _patience(failures: int) -> float:
    """Mostly short, to get over a dead server quickly. Now and then long, in case it is only slow."""
    return (10 if failures % 6 == 5 else 3) * HEARTBEAT_SECONDS


class Follower:
    def __init__(self, log: Log, position: int, timestamp: int, check_open: Callable[[], None]) -> None:
        self._log = log
        self._connection = log.connection
        self._position, self._timestamp = position, timestamp
        self._check_open = check_open
        self._doubted_since: float | None = None
        self._failed_creations = self._failed_consumers = 0
        self.bell = Bell()

    async def run(self) -> AsyncGenerator[Sequence[Entry], None]:
        connection, bell = self._connection, self.bell
        while True:
            self._check_open()
            if not connection.connected:
                self._failed_creations = self._failed_consumers = 0
                await bell.wait(bell.rings)
                continue
            consumer = Consumer(self._log, bell)
            struggling = self._failed_creations > 0 and not self._log.lone
            attaching = asyncio.create_task(self._attach(consumer, self._position))
            attaching.add_done_callback(lambda task: task.cancelled() or task.exception())
            try:
                while struggling and not attaching.done():
                    self._check_open()
                    if entries := self._continuation(await direct.read_from(self._log, self._position or 1)):
                        yield entries
                    else:
                        await asyncio.wait([attaching], timeout=DIRECT_POLL_SECONDS)
                await attaching
                patience = _patience(self._failed_consumers)
                self._failed_consumers += 1
                checked, known = connection.clock, 0
                while True:
                    self._check_open()
                    seen = bell.rings
                    if arrived := consumer.take(patience):
                        checked, known = connection.clock, 0
                        if entries := self._continuation(arrived):
                            self._failed_consumers = 0
                            yield entries
                        if arrived[-1].position > self._position:
                            await self._explain_gap(arrived[-1].position)
                    elif connection.clock - checked >= IDLE_CHECK_SECONDS and not self._log.lone:
                        # A consumer on a server that is cut off from the others still sends heartbeats.
                        if known > self._position:
                            raise Interrupted("the consumer lags behind the log")
                        known, checked = (await self._log.extent()).last, connection.clock
                    await bell.wait(seen)
            except (Unreachable, Interrupted, Full):
                pass
            except Denied:
                if connection.connected:  # otherwise it is the login, which the connection tries again
                    raise
            finally:
                attaching.cancel()
                consumer.drop()
            await asyncio.sleep(RETRY_SECONDS)

    async def _attach(self, consumer: Consumer, position: int) -> None:
        # A consumer dies with its stream, so the history is checked after it is made, not before.
        try:
            seconds = _patience(self._failed_creations) - HEARTBEAT_SECONDS
            self._failed_creations += 1
            await consumer.create(position or 1, seconds)
            self._failed_creations = 0
            extent = await self._log.extent()
            if extent.last < position and not self._log.lone:
                await api.barrier(self._connection, self._log.names.log)
                extent = await self._log.extent()
        except api.NotFound:
            self._doubt()
            raise Replaced("the workspace's log was deleted") from None
        if extent.last < position:
            self._doubt()
            check_continues(position, 0, None)
        self._doubted_since = None
        self._check_kept(extent)

    def _doubt(self) -> None:
        """A cluster's server may be behind, so its bad news is believed only if it lasts."""
        if self._doubted_since is None:
            self._doubted_since = self._connection.clock
        if not self._log.lone and self._connection.clock - self._doubted_since < DOUBT_SECONDS:
            raise Interrupted("the server may be behind")

    def _check_kept(self, extent: Extent) -> None:
        if extent.first > self._position + 1:
            check_continues(self._position, self._timestamp, (extent.first, 0))

    def _continuation(self, arrived: list[Entry]) -> list[Entry]:
        """The entries that go on from the last one, up to any gap."""
        entries = []
        for entry in arrived:
            if entry.position == self._position + 1:
                self._position, self._timestamp, _ = entry
                entries.append(entry)
            elif entry.position == self._position:
                check_continues(self._position, self._timestamp, entry[:2])
        return entries

    async def _explain_gap(self, beyond: int) -> None:
        extent = await self._log.extent()
        self._check_kept(extent)
        if extent.holes:  # the server dropped damaged entries
            check_continues(self._position, self._timestamp, (beyond, 0))
        raise Interrupted("the consumer skipped entries that the log holds")
