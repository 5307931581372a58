"""Sending commands: one queue, one batch in flight, sent again until the fold shows it."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from random import Random

from coagent import telemetry
from coagent.errors import CoagentError, Indeterminate, Unavailable
from coagent.machine import wire
from coagent.machine.state import Outcome, State
from coagent.replica.faults import NEVER, RETRY, explain, out_of_reach
from coagent.replica.waiters import finish
from coagent_transports.protocol import Interrupted, Replaced, Transport, TransportError, Unreachable

FIRST_RESEND = 0.5
LAST_RESEND = 2.0
GATHER = 0.002
WORTH_A_WARNING = 2.0
log = logging.getLogger("coagent")
BATCH_BYTES = 512 * 1024


class Pending:
    """One command on its way.

    Without a future nobody waits for it, and it is never withdrawn. Without data it only keeps a place
    in the queue, and holds back those behind it.
    """

    __slots__ = ("data", "deadline", "future", "repeatable", "settled")

    def __init__(
        self,
        data: bytes,
        future: asyncio.Future[Outcome] | None = None,
        deadline: float = NEVER,
        repeatable: bool = False,
        settled: Callable[[Outcome], None] | None = None,
    ) -> None:
        self.data, self.future, self.deadline = data, future, deadline
        self.repeatable = repeatable  # applying it twice does no harm
        self.settled = settled  # hears the outcome, even if the caller has gone

    @property
    def is_withdrawn(self) -> bool:
        return self.future is not None and self.future.done()

    def fail(self, error: CoagentError) -> None:
        if self.future and not self.future.done():
            self.future.set_exception(error)


class _NotSent(Exception):
    pass


class Writer:
    def __init__(self, transport: Transport, agent: str, random: Random, timeout: float) -> None:
        self._transport, self._agent, self._random, self._timeout = transport, agent, random, timeout
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._room = min(BATCH_BYTES, transport.max_entry - wire.FRAMING)
        self._queue: deque[Pending] = deque()
        self._batch: list[Pending] = []
        self.nonce = random.getrandbits(63)
        self._number = 0  # of the last batch that may have been sent
        self._last_part = self._folded = True
        self._wake: asyncio.Future[None] | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._watched = NEVER
        self._counting = threading.Lock()
        self._bytes_in = self._bytes_out = 0
        self._troubled_since, self._warned = 0.0, False
        self.delay_for: Callable[[int], float] = lambda size: 0.0  # after a batch of that size
        self.id = self.voided = 0
        self.receipt = b""
        self.sent_at, self._folded_at = 0.0, -NEVER
        self.steady: dict[Pending, float] = {}  # these wait for as long as the queue ahead keeps moving
        self.hasty: dict[Pending, float] = {}  # these give up at the first sign of trouble
        self.trouble: TransportError | None = None  # why the log has been out of reach since the last fold

    @property
    def queued_bytes(self) -> int:
        return self._bytes_in - self._bytes_out

    @property
    def is_cut_off(self) -> bool:
        """Whether it is trying, and failing, at this moment."""
        return self.trouble is not None and bool(self._batch or self._queue)

    def add(self, pending: Pending) -> None:
        """Safe from any thread, for a command without a future."""
        with self._counting:
            self._bytes_in += len(pending.data)
            self._queue.append(pending)
        if threading.get_ident() != self._thread:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._stir)
            return
        self._stir()
        if pending.deadline < self._watched:
            self._watch(pending.deadline)

    def fill(self, place: Pending, data: bytes, deadline: float) -> None:
        place.data, place.deadline = data, deadline
        with self._counting:
            self._bytes_in += len(data)
        self._stir()
        if deadline < self._watched:
            self._watch(deadline)

    def give_up_place(self, place: Pending) -> None:
        if place.future:
            place.future.cancel()
        self._stir()

    def _has_work(self) -> bool:
        return bool(self._queue) and bool(self._queue[0].data or self._queue[0].is_withdrawn)

    def _stir(self) -> None:
        if self._folded and self._wake:
            finish(self._wake)

    def confirm(self, state: State) -> bool:
        """Settle the batch in flight, if the state shows what became of it."""
        if not self.id:
            self.id, self._number = state.nonces.get(self.nonce, 0), 0
            if not self.id:
                return False
        elif (row := state.writers.get(self.id)) is None:
            self._start_over()
        elif self._folded or row.number != self._number:
            return False
        elif self._last_part:
            self.settle(row.outcomes)
        if self._warned:
            self._warned = False
            log.info("The log takes writes again.")
        self._folded, self._folded_at, self.trouble = True, self._loop.time(), None
        self._stir()  # after the callers, so that what they send next shares a batch
        return True

    def settle(self, outcomes: list[Outcome]) -> None:
        batch, self._batch = self._batch, []
        for pending, outcome in zip(batch, outcomes, strict=True):
            self._bytes_out += len(pending.data)
            if pending.settled:
                pending.settled(outcome)
            if pending.future and not pending.future.done():
                pending.future.set_result(outcome)

    def _start_over(self) -> None:
        """The machine has forgotten us, and with that whether our last batch was applied."""
        for pending in reversed(self._batch):
            if pending.repeatable:
                self._queue.appendleft(pending)
            else:
                self._bytes_out += len(pending.data)
                pending.fail(
                    Indeterminate("This connection was away too long to learn the outcome. Read it.")
                )
        self._batch, self.id, self.nonce = [], 0, self._random.getrandbits(63)

    async def run(self) -> None:
        while True:
            if not self._has_work():
                await self._sleep(None)
                continue
            try:
                if self.id:
                    await self._send_batch()
                else:
                    await self._deliver(wire.frame(wire.Open(self.nonce, self._agent, self.voided)))
            except _NotSent:
                self._take_back()
                await asyncio.sleep(RETRY)

    async def _send_batch(self) -> None:
        receipt = self.receipt if len(self.receipt) <= self._room // 2 else b""
        queue, room, writer = self._queue, self._room - len(receipt), self.id
        batch: list[Pending] = []
        size = 0
        while self._has_work() and (not batch or size + len(queue[0].data) <= room):
            pending = queue.popleft()
            if pending.is_withdrawn:
                self._bytes_out += len(pending.data)
            else:
                batch.append(pending)
                size += len(pending.data)
        if not batch:
            return
        self._batch, body = batch, wire.join_calls([pending.data for pending in batch])
        began = self._loop.time()
        room += 5  # the list's header
        for part, start in enumerate(range(0, len(body), room)):
            self._number += 1
            self._last_part = start + room >= len(body)
            piece = wire.Batch(writer, self._number, body[start : start + room], part, not self._last_part)
            piece.receipt, receipt = receipt, b""
            await self._deliver(wire.frame(piece))
            if self.id != writer:
                return
        if telemetry.is_metered():
            telemetry.measure("coagent.commit.duration", self._loop.time() - began)
        if delay := self.delay_for(min(size, BATCH_BYTES)):
            await asyncio.sleep(delay)
        elif queue and not (queue[0].future or queue[-1].future or batch[-1].future):
            # A stream of edits that nobody awaits would otherwise pay for a sync every few edits.
            await asyncio.sleep(GATHER)

    async def _deliver(self, entry: bytes) -> None:
        self._folded, may_be_stored, patience = False, False, FIRST_RESEND
        while not self._folded:
            self.sent_at, wait = self._loop.time(), patience
            try:
                await self._transport.append(entry)
                may_be_stored, patience = True, min(2 * patience, LAST_RESEND)
            except Replaced as error:
                raise explain(error) from None
            except TransportError as error:
                if self._folded:
                    return
                self._note_trouble(error)
                wait = RETRY
                for pending in self.hasty:
                    pending.fail(explain(error))
                may_be_stored = may_be_stored or isinstance(error, Interrupted)
                if not may_be_stored:
                    self._folded = True
                    raise _NotSent from None
            if not self._folded:
                await self._sleep(wait)

    def _note_trouble(self, error: TransportError) -> None:
        if self.trouble is None:
            self._troubled_since = self._loop.time()
        self.trouble = error
        if not self._warned and self._loop.time() > self._troubled_since + WORTH_A_WARNING:
            self._warned = True
            log.warning("The log takes no writes (%s). coagent keeps trying.", error)

    async def _sleep(self, seconds: float | None) -> None:
        self._wake = wake = self._loop.create_future()
        timer = None if seconds is None else self._loop.call_later(seconds, finish, wake)
        try:
            await wake
        finally:
            if timer:
                timer.cancel()

    def _take_back(self) -> None:
        self._queue.extendleft(reversed(self._batch))
        self._batch = []
        if self.trouble and not isinstance(self.trouble, Unreachable):
            # A full or refusing store has answered, so there is nothing to wait for.
            for pending in list(self._queue):
                if pending.deadline != NEVER:
                    pending.fail(explain(self.trouble))
        with self._counting:
            for _ in range(len(self._queue)):
                pending = self._queue.popleft()
                if pending.is_withdrawn:
                    self._bytes_out += len(pending.data)
                else:
                    self._queue.append(pending)

    def _watch(self, deadline: float) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        self._watched = deadline
        self._watchdog = None if deadline == NEVER else self._loop.call_at(deadline, self._time_out)

    def _time_out(self) -> None:
        now = self._loop.time()
        if now > self._watched + FIRST_RESEND:
            self._watch(now + FIRST_RESEND)  # our own loop was blocked; the log deserves a chance
            return
        for pending, seconds in self.steady.items():
            pending.deadline = max(pending.deadline, self._folded_at + seconds)
        self._give_up(out_of_reach(self._timeout, self.trouble), max(now, self._watched))
        waiting = (pending for pending in (*self._batch, *self._queue) if pending.future)
        self._watch(min((p.deadline for p in waiting if p.future and not p.future.done()), default=NEVER))

    def _give_up(self, cause: str, deadline: float) -> None:
        for sent, pendings in ((True, self._batch), (False, list(self._queue))):
            for pending in pendings:
                if pending.deadline > deadline:
                    continue
                if sent and not pending.repeatable:
                    pending.fail(
                        Indeterminate(f"{cause} The write may still happen: read before you repeat it.")
                    )
                else:
                    pending.fail(Unavailable(f"{cause} Nothing was written."))

    def stop(self, error: CoagentError) -> None:
        self._watch(NEVER)
        if isinstance(error, Unavailable):
            self._give_up(str(error), NEVER)
        for pending in (*self._batch, *self._queue):
            pending.fail(error)
