"""One connection's replica: the parts put together, and what handles may ask of them."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from random import Random
from typing import Any, TypeVar, cast

from coagent import limits
from coagent.errors import CoagentError, Damaged, Indeterminate, LimitExceeded, Unavailable
from coagent.machine import wire
from coagent.machine.bulk import Held
from coagent.machine.command import Fold
from coagent.machine.expiry import Release
from coagent.machine.state import Outcome, Refusal, State
from coagent.machine.writers import Barrier
from coagent.replica import renewals, uploads
from coagent.replica.blobs import Blobs, Gone
from coagent.replica.compactor import Compactor
from coagent.replica.faults import out_of_reach
from coagent.replica.feed import Feed
from coagent.replica.follower import Follower
from coagent.replica.keeper import ROUND, Keeper
from coagent.replica.outbox import Outbox, default_folder
from coagent.replica.renewals import Holding, Renewals
from coagent.replica.shelf import Shelf
from coagent.replica.tuning import Tuning
from coagent.replica.waiters import Topic, Waiters
from coagent.replica.writer import NEVER, Pending, Writer
from coagent_transports.protocol import Opener, Transport, TransportError

T = TypeVar("T")
Fence = tuple[int, ...]
Select = Callable[[State], tuple[T, Sequence[Held]]]
BARRIER = wire.encode(wire.Call(Barrier()))
SHORTEST_ALARM = 0.002
IN_REACH = 5.0


class Replica:
    def __init__(
        self, transport: Transport, opener: Opener, agent: str, timeout: float, tuning: Tuning
    ) -> None:
        self.transport, self.agent, self.timeout, self.tuning = transport, agent, timeout, tuning
        self.loop = asyncio.get_running_loop()
        self.random = Random(tuning.seed)
        self.failure: CoagentError | None = None
        self.blobs = Blobs(transport, self.random, timeout)
        self.follower = Follower(transport, self.blobs, self)
        self.writer = Writer(transport, agent, self.random, timeout)
        self.outbox = Outbox(tuning.outbox or default_folder(), transport.history)
        self.renewals = Renewals(self._send_renewal)
        self.keeper = Keeper(opener, self.renewals, self.outbox, lambda: (self.writer.id, self.state.counter))
        self.waiters, self.feed = Waiters(), Feed(self)
        self.shelf, self.compactor = Shelf(self), Compactor(self)
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.owned_runs: dict[str, tuple[int, Any]] = {}  # the token and pass of each, by id
        self.challenging: set[int] = set()  # tickets whose challenge is on its way
        self._merging = threading.Lock()
        self._asking = asyncio.Lock()
        self._questions = self._answered = self._posted = 0
        self._newest: int | None = None
        self._clock_offset = -NEVER
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_for = NEVER
        self._tending = False

    @property
    def state(self) -> State:
        return self.follower.state

    def log_time(self) -> float:
        """An estimate, for timers and display. Only entries move the real one."""
        return max(self.follower.state.now, self.loop.time() + self._clock_offset)

    def wall_time(self, log_time: float) -> float:
        state = self.follower.state
        return state.clock / 1e9 + log_time - state.now

    def moment(self, log_time: float) -> datetime:
        return datetime.fromtimestamp(self.wall_time(log_time), UTC)

    # Background work

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """The task ends with the connection, and an error in it ends the connection."""
        task = self.loop.create_task(work, context=contextvars.Context())
        self.tasks[task] = None
        task.add_done_callback(self._reap)
        if self.failure:
            task.cancel()
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        if not task.cancelled() and (error := task.exception()):
            failure = error if isinstance(error, CoagentError) else Unavailable(f"coagent broke: {error!r}.")
            failure.__cause__ = failure.__cause__ if failure is error else error
            self.stop(failure)

    def stop(self, failure: CoagentError) -> None:
        """Stop at once, and send nothing more."""
        if self.failure is None:
            self.failure = failure
            for task in self.tasks:
                task.cancel()
            self._set_alarm(NEVER)
            self.keeper.stop()
            self.writer.stop(failure)
            self.renewals.stop()
            self.waiters.wake_all()

    def check(self) -> None:
        if self.failure:
            raise copy(self.failure) from self.failure.__cause__

    # Following

    def applied(self, message: wire.Message, fold: Fold) -> None:
        if fold.changes:
            self.feed.add(fold)
            if self.waiters.sleeping:
                self.waiters.note(fold.changes)
            if fold.updates:
                self.shelf.receive(fold.updates, fold.state)
            if self.renewals.held:
                for ticket in fold.ended:
                    self.renewals.end(ticket)
            if fold.restored:
                self.shelf.jumped()
                self.waiters.wake_all()
        for ticket in fold.challenged:
            self.renewals.challenged(ticket)
        if fold.writer:
            if fold.writer == self.writer.id:
                self._clock_offset = fold.state.now - self.writer.sent_at
                self._confirm()
        elif type(message) is wire.Renew and message.writer == self.writer.id:
            self.renewals.renewed(message)

    def _confirm(self) -> None:
        if self.writer.confirm(self.follower.state):
            self.compactor.consider()

    def caught_up(self) -> None:
        self._confirm()
        self._clock_offset = max(self._clock_offset, self.follower.state.now - self.loop.time())
        if self.waiters.sleeping:
            self.waiters.wake_noted()
        self._mind_timers()

    def jumped(self) -> None:
        self.feed.jumped()
        self.shelf.jumped()
        self._confirm()
        self.renewals.review(self.state)
        self.waiters.wake_all()

    async def changed(self, topic: Topic, seconds: float | None = None) -> None:
        """Sleep until the fold touches `topic`, for at most `seconds`."""
        self.check()
        self._mind_timers(waiting=True)
        await self.waiters.wait(topic, seconds)
        self.check()

    def _mind_timers(self, waiting: bool = False) -> None:
        """Timers fire only when an entry moves log time, so those who wait supply one."""
        timers = self.follower.state.timers
        due = timers[0][0] if timers and (waiting or self.waiters.sleeping or self.renewals.held) else NEVER
        if due != self._alarm_for:
            self._set_alarm(due)

    def _set_alarm(self, due: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_for = None, due
        if due != NEVER:
            # Spread out, so that the first entry spares the other processes theirs.
            delay = max(0.0, due - self.log_time()) + SHORTEST_ALARM * (1 + 4 * self.random.random())
            self._alarm = self.loop.call_later(delay, self._ring)

    def _ring(self) -> None:
        self.post(Barrier(), lambda _: self._set_alarm(NEVER))

    # Writing

    def check_room(self, size: int) -> None:
        self.check()
        if self.writer.queued_bytes + size > limits.QUEUE_BYTES:
            raise LimitExceeded(
                f"More than {limits.QUEUE_BYTES // limits.MIB} MiB of writes wait for the log. "
                "This one was not made. Await ws.flush(), then go on."
            )

    def merge(self, command: wire.AnyCommand, subject: object) -> None:
        """Queue a merged write. Safe from any thread."""
        self.merge_encoded(wire.encode(wire.Call(command)), subject)

    def merge_encoded(self, data: bytes, subject: object) -> None:
        with self._merging:
            self.outbox.add(data, subject, self.loop.time())
            self.writer.add(Pending(data, repeatable=True, settled=self.outbox.folded))
            if self.tuning.threads:
                self.keeper.start()
            elif not self._tending:
                self._tending = True
                self.spawn(self._tend_outbox())

    async def _tend_outbox(self) -> None:
        while self.outbox.unsent:
            await asyncio.sleep(ROUND)
            self.keeper.tend_outbox()
        self._tending = False

    def enqueue(
        self, data: bytes, patient: bool = False, settled: Callable[[Outcome], None] | None = None
    ) -> asyncio.Future[Outcome]:
        """A patient command outlasts any outage. Cancelling the future withdraws an unsent one."""
        self.check_room(len(data) if self.writer.queued_bytes else 0)  # a restore may be larger, alone
        future: asyncio.Future[Outcome] = self.loop.create_future()
        deadline = NEVER if patient else self.loop.time() + self.timeout
        self.writer.add(Pending(data, future, deadline, False, settled))
        return future

    def post(self, command: wire.AnyCommand, settled: Callable[[Outcome], None] | None = None) -> None:
        """For clean-up, whose outcome nobody needs and which does no harm twice."""

        def folded(outcome: Outcome) -> None:
            self._posted -= 1
            if settled:
                settled(outcome)

        self._posted += 1
        self.writer.add(Pending(wire.encode(wire.Call(command)), repeatable=True, settled=folded))

    async def submit(self, command: wire.AnyCommand, fence: Fence = (), patient: bool = False) -> Outcome:
        data = uploads.encode_if_small(command, fence)
        return await (
            self.enqueue(data, patient) if data else uploads.Upload(self, command, fence, patient).send()
        )

    def start(self, command: wire.AnyCommand, fence: Fence = ()) -> asyncio.Future[Outcome]:
        """Submit patiently, with no need for the caller to stay."""
        data = uploads.encode_if_small(command, fence)
        return (
            self.enqueue(data, True)
            if data
            else self.spawn(uploads.Upload(self, command, fence, True).send())
        )

    async def introduce(self, command: wire.AnyCommand, epoch: int) -> Outcome:
        """Submit a command that names blobs which the caller has put in that epoch."""
        return await self.enqueue(wire.encode(wire.Call(command, (), wire.Uploads(epoch, 0))))

    async def hold(
        self, command: wire.AnyCommand, fence: Fence, ttl: float, *, renew: bool = True, patient: bool = False
    ) -> Holding | Refusal | None:
        """Submit a request for a lease. It is renewed from the start, and released if the caller goes."""
        holding, gone = Holding(ttl, self.loop.time()), False

        def settled(outcome: Outcome) -> None:
            self.renewals.asked.pop(holding, None)
            if isinstance(outcome, int):
                holding.ticket = outcome
                if gone:
                    self.let_go(holding)
                elif self.state.leases.find(outcome) is None:
                    holding.ended = True
                elif renew:
                    self.renewals.keep(holding)

        future = self.enqueue(wire.encode(wire.Call(command, fence)), patient, settled)
        if renew and self.tuning.threads:
            self.renewals.asked[holding] = None
            self.keeper.start(ttl)
        try:
            outcome = await future
        except BaseException:
            gone = True
            self.renewals.asked.pop(holding, None)
            if holding.ticket:
                self.let_go(holding)
            raise
        return holding if holding.ticket else cast(Refusal | None, outcome)

    def keep(self, holding: Holding) -> None:
        """Begin to renew a lease that is granted already."""
        self.renewals.keep(holding)
        if self.tuning.threads:
            self.keeper.start(holding.ttl)

    def let_go(self, holding: Holding) -> None:
        self.renewals.drop(holding.ticket)
        if not holding.ended:
            holding.end()
            self.post(Release(holding.ticket))

    def _send_renewal(self, holdings: list[Holding], now: float) -> None:
        async def send(entry: bytes) -> None:
            with suppress(TransportError):  # it is sent again until it is folded
                await self.transport.append(entry)

        for entry in renewals.entries(self.writer.id, holdings, now, None):
            self.spawn(send(entry))

    # Reading

    async def barrier(self, seconds: float | None = None, hasty: bool = False) -> None:
        """Wait until everything that is queued now, and so everything committed, is folded."""
        self.check()
        future: asyncio.Future[Outcome] = self.loop.create_future()
        self.writer.add(
            pending := Pending(BARRIER, future, self.loop.time() + (seconds or self.timeout), True)
        )
        manner = self.writer.hasty if hasty else self.writer.steady if seconds is None else {}
        manner[pending] = None
        try:
            await future
        finally:
            del manner[pending]

    async def flush(self, seconds: float | None = None) -> None:
        self.check()
        try:
            if self.outbox.unsent:
                await self.barrier(seconds)
        except Unavailable as error:
            if type(error) is not Unavailable or self.failure:
                raise
            cause = out_of_reach(seconds or self.timeout, self.writer.trouble)
            raise Indeterminate(f"{cause} The edits are kept, and will be sent when it is back.") from None

    async def catch_up(self, seconds: float | None = None, hasty: bool = False) -> None:
        """See every write that finished before this call, and every timer that is due."""
        self.check()
        seconds = seconds or self.timeout
        deadline = self.loop.time() + seconds
        try:
            async with asyncio.timeout_at(deadline):
                newest = None if self.outbox.unsent or self._posted else await self._ask_newest()
                while newest is not None and self.state.position < newest:
                    await self.changed(None)
        except TimeoutError:
            raise Unavailable(out_of_reach(seconds, self.writer.trouble)) from None
        timers = self.state.timers
        if newest is None or (timers and timers[0][0] <= self.log_time()):
            await self.barrier(max(deadline - self.loop.time(), SHORTEST_ALARM), hasty)

    async def catch_up_if_in_reach(self, wanted: bool = True) -> None:
        """For merged state, which must open at once while we are cut off."""
        self.check()
        if wanted and not self.writer.is_cut_off:
            try:
                await self.catch_up(min(self.timeout, IN_REACH), hasty=True)
            except Unavailable:
                self.check()

    async def _ask_newest(self) -> int | None:
        began = self._questions
        async with self._asking:
            if self._answered <= began:  # an answer counts only if it was asked for after we began
                self._questions += 1
                try:
                    self._newest = await self.transport.newest()
                except TransportError:
                    self._newest = None
                self._answered = self._questions
            return self._newest

    async def read(self, select: Select[T]) -> tuple[T, list[bytes]]:
        """What `select` takes from the state at one instant, and the values that it names."""
        while True:
            self.check()
            state = self.follower.state
            view, held = select(state)
            try:
                return view, await self.blobs.resolve([state.bulk.find(value) for value in held])
            except Gone as gone:
                await self.catch_up()
                if any(blob.name == gone.name for blob in self.state.bulk.referenced()):
                    raise Damaged("is missing", blob=gone.name) from None
