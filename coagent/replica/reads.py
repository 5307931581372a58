"""Making sure that the replica is current, and reading from it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from coagent.errors import Damaged, Indeterminate, StoreFull, Unavailable
from coagent.machine import wire
from coagent.machine.bulk import Held
from coagent.machine.state import Outcome, State
from coagent.machine.writers import Barrier
from coagent.replica.blobs import Gone
from coagent.replica.faults import out_of_reach
from coagent.replica.writer import Pending
from coagent_transports.protocol import TransportError

if TYPE_CHECKING:
    from coagent.replica.replica import Replica

T = TypeVar("T")
Select = Callable[[State], tuple[T, Sequence[Held]]]
BARRIER = wire.encode(wire.Call(Barrier()))
IN_REACH = 5.0
LAST_CHANCE = 0.002


class Reads:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._asking = asyncio.Lock()
        self._questions = self._answered = 0
        self._newest: int | None = None

    async def barrier(self, seconds: float | None = None, hasty: bool = False) -> None:
        """Wait until everything that is queued now, and so everything committed, is folded."""
        replica = self._replica
        replica.check_loop()
        future: asyncio.Future[Outcome] = replica.loop.create_future()
        replica.writer.add(
            pending := Pending(BARRIER, future, replica.loop.time() + (seconds or replica.timeout), True)
        )
        manner = replica.writer.hasty if hasty else replica.writer.steady if seconds is None else {}
        manner[pending] = replica.timeout
        try:
            await future
        finally:
            del manner[pending]

    async def flush(self, seconds: float | None = None) -> None:
        replica = self._replica
        replica.check()
        try:
            if replica.outbox.unsent:
                await self.barrier(seconds)
        except Unavailable as error:
            if replica.failure:
                raise
            if isinstance(error, StoreFull):
                raise StoreFull(
                    f"The store is full ({replica.writer.trouble}). The edits are kept until it has room."
                ) from None
            cause = out_of_reach(seconds or replica.timeout, replica.writer.trouble)
            raise Indeterminate(f"{cause} The edits are kept, and will be sent when it is back.") from None

    async def catch_up(self, wanted: bool = True, seconds: float | None = None, hasty: bool = False) -> None:
        """See every write that finished before this call, and every timer that is due."""
        replica = self._replica
        replica.check_loop()
        if not wanted:
            return
        seconds = seconds or replica.timeout
        deadline = replica.loop.time() + seconds
        try:
            async with asyncio.timeout_at(deadline):
                newest = None if replica.outbox.unsent or replica.posted else await self._ask_newest()
                while newest is not None and replica.state.position < newest:
                    await replica.changed(None)
        except TimeoutError:
            raise Unavailable(out_of_reach(seconds, replica.writer.trouble)) from None
        timers = replica.state.timers
        if newest is None or (timers and timers[0][0] <= replica.clock.log_time()):
            await self.barrier(max(deadline - replica.loop.time(), LAST_CHANCE), hasty)

    async def catch_up_if_in_reach(self, wanted: bool = True) -> None:
        """For merged state, which must open at once while we are cut off."""
        replica = self._replica
        replica.check()
        if wanted and not replica.writer.is_cut_off:
            try:
                await self.catch_up(True, min(replica.timeout, IN_REACH), hasty=True)
            except Unavailable:
                replica.check()

    async def _ask_newest(self) -> int | None:
        began = self._questions
        async with self._asking:
            if self._answered <= began:  # an answer counts only if it was asked for after we began
                self._questions += 1
                try:
                    self._newest = await self._replica.transport.newest()
                except TransportError:
                    self._newest = None
                self._answered = self._questions
            return self._newest

    async def read(self, select: Select[T]) -> tuple[T, list[bytes]]:
        """What `select` takes from the state at one instant, and the values that it names."""
        replica = self._replica
        while True:
            replica.check()
            state = replica.follower.state
            view, held = select(state)
            try:
                return view, await replica.blobs.resolve([state.bulk.find(value) for value in held])
            except Gone as gone:
                await self.catch_up()
                if any(blob.name == gone.name for blob in replica.state.bulk.referenced()):
                    raise Damaged("is missing", blob=gone.name) from None
