"""Sending a command whose large values must go to blobs first."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from msgspec.msgpack import encode

from coagent import limits
from coagent.errors import CoagentError, Refused, StoreFull, Unavailable
from coagent.machine import wire
from coagent.machine.state import Outcome, Refusal
from coagent.replica.carrying import Large, too_large_a_write
from coagent.replica.faults import NEVER, RETRY
from coagent.replica.writer import Pending

if TYPE_CHECKING:
    from coagent.replica.replica import Fence, Replica


def _within_limit(data: bytes) -> bytes:
    if len(data) > limits.WRITE_BYTES:
        raise too_large_a_write()
    return data


def encode_if_small(command: wire.AnyCommand, fence: Fence) -> bytes | None:
    try:
        return _within_limit(wire.encode(wire.Call(command, fence)))
    except TypeError:  # it holds a `Large`
        return None


class Upload:
    """It takes its place in the queue at once, so that later writes stay behind it."""

    def __init__(self, replica: Replica, command: wire.AnyCommand, fence: Fence, patient: bool) -> None:
        self._replica, self._command, self._fence, self._patient = replica, command, fence, patient
        self._values: list[Large] = []
        _within_limit(encode(command, enc_hook=self._values.append))
        self._size = sum(len(value.data) for value in self._values)
        self._place = self._take_place()

    def _take_place(self) -> Pending:
        self._replica.check_loop()
        self._replica.check_room(self._size)
        place = Pending(b"", self._replica.loop.create_future())
        self._replica.writer.add(place)
        return place

    def start(self) -> asyncio.Future[Outcome]:
        """In the background, where its error is its caller's and not the connection's."""
        outcome: asyncio.Future[Outcome] = self._replica.loop.create_future()

        async def send() -> None:
            try:
                result = await self.send()
            except CoagentError as error:
                return None if outcome.done() else outcome.set_exception(error)
            return None if outcome.done() else outcome.set_result(result)

        self._replica.spawn(send()).add_done_callback(lambda _: outcome.cancel())
        return outcome

    async def send(self) -> Outcome:
        replica = self._replica
        while True:
            place = self._place
            assert place.future
            try:
                data = await self._upload()
            except BaseException:
                replica.writer.give_up_place(place)
                raise
            replica.writer.fill(
                place, data, NEVER if self._patient else replica.loop.time() + replica.timeout
            )
            outcome = await place.future
            if not (isinstance(outcome, Refusal) and outcome.reason == "stale_blob"):
                return outcome
            self._place = self._take_place()

    async def _upload(self) -> bytes:
        replica = self._replica
        while True:
            replica.check()
            epoch = replica.state.upkeep.epoch
            try:
                blobs = {value: await replica.blobs.put_value(epoch, value) for value in self._values}
            except Unavailable as error:
                if not self._patient or isinstance(error, StoreFull | Refused):
                    raise
                await asyncio.sleep(RETRY)
            else:
                call = wire.Call(self._command, self._fence, wire.Uploads(epoch, self._size))
                return encode(call, enc_hook=blobs.__getitem__)
