"""One connection's replica: the parts put together, and what handles may ask of them."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from copy import copy
from random import Random
from typing import Any, TypeVar

from coagent import limits
from coagent.errors import (
    CoagentError,
    InvalidState,
    LimitExceeded,
    Unavailable,
)
from coagent.machine import receipts, wire
from coagent.machine.command import Fold
from coagent.machine.planning import MergeTask, TaskSpec
from coagent.machine.state import Outcome, State
from coagent.replica import uploads
from coagent.replica.blobs import Blobs
from coagent.replica.clock import Clock
from coagent.replica.compactor import Compactor
from coagent.replica.faults import NEVER
from coagent.replica.feed import Feed
from coagent.replica.follower import Follower
from coagent.replica.holder import Holder
from coagent.replica.keeper import ROUND, Keeper
from coagent.replica.outbox import Outbox, default_folder
from coagent.replica.reads import Reads
from coagent.replica.renewals import Renewals
from coagent.replica.shelf import Shelf
from coagent.replica.tuning import Tuning
from coagent.replica.waiters import Topic, Waiters
from coagent.replica.writer import Pending, Writer
from coagent_transports.protocol import Opener, Transport

T = TypeVar("T")
Fence = tuple[int, ...]


class Replica:
    def __init__(
        self, transport: Transport, opener: Opener, agent: str, timeout: float, tuning: Tuning
    ) -> None:
        self.transport, self.agent, self.timeout, self.tuning = transport, agent, timeout, tuning
        self.loop = asyncio.get_running_loop()
        self.random = Random(tuning.seed)
        self.failure: CoagentError | None = None
        self.is_inherited = False  # through fork()
        self.blobs = Blobs(transport, self.random, timeout)
        self.follower = Follower(transport, self.blobs, self)
        self.writer = Writer(transport, agent, self.random, timeout)
        self.outbox = Outbox(tuning.outbox or default_folder(), transport.history)
        self.clock, self.reads, self.holder = Clock(self), Reads(self), Holder(self)
        self.renewals = Renewals(self.holder.send_renewal)
        self.keeper = Keeper(opener, self.renewals, self.outbox, lambda: (self.writer.id, self.state.counter))
        self.waiters, self.feed = Waiters(), Feed(self)
        self.shelf, self.compactor = Shelf(self), Compactor(self)
        self.writer.delay_for = self.compactor.delay_for
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.workspace: Any = None  # the handle that users hold
        self.owned_runs: dict[str, tuple[int, Any]] = {}  # the token and pass of each, by id
        self.posted = 0  # commands that nobody waits for, and that are not folded yet
        self._merging, self._merged_tasks = threading.RLock(), 0
        self._tending = False

    @property
    def state(self) -> State:
        return self.follower.state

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
            self.clock.set_alarm(NEVER)
            self.keeper.stop()
            self.writer.stop(failure)
            self.renewals.stop()
            self.waiters.wake_all()

    def check(self) -> None:
        if self.failure:
            raise copy(self.failure) from self.failure.__cause__

    def check_loop(self) -> None:
        if self.failure or asyncio._get_running_loop() is not self.loop:
            self.check()
            raise InvalidState(
                "This workspace belongs to another event loop. In a thread, use coagent.sync.connect()."
            )

    # Following

    def applied(self, message: wire.Message, fold: Fold) -> None:
        if fold.changes:
            self.feed.add(fold)
            if self.waiters.sleeping:
                self.waiters.note(fold)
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
                self.clock.set_by_own_entry(self.writer.sent_at)
                self.writer.receipt = receipts.issue(fold)
                if fold.leaving:
                    self.writer.settle(fold.outcomes)  # the state keeps none for a writer that has left
                self._confirm()
        elif type(message) is wire.Renew and message.writer == self.writer.id:
            self.renewals.renewed(message)
            self.compactor.consider()

    def _confirm(self) -> None:
        if self.writer.confirm(self.follower.state):
            self.compactor.consider()

    def caught_up(self) -> None:
        self._confirm()
        self.clock.keep_up()
        if self.waiters.sleeping:
            self.waiters.wake_noted()
        self.clock.mind_timers(self.waiters.sleeping or self.renewals.held)

    def jumped(self) -> None:
        self.feed.jumped()
        self.shelf.jumped()
        self._confirm()
        self.renewals.review(self.state)
        self.waiters.wake_all()

    async def changed(self, topic: Topic, seconds: float | None = None) -> None:
        """Sleep until the fold touches `topic`, for at most `seconds`."""
        self.check()
        self.clock.mind_timers(True)
        await self.waiters.wait(topic, seconds)
        self.check()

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

    def merge_task(self, spec: TaskSpec, subject: object) -> None:
        with self._merging:  # serials must enter the log in order
            self._merged_tasks += 1
            self.merge(MergeTask(spec, self.agent, self.writer.nonce, self._merged_tasks), subject)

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
        self.check_loop()
        if (queued := self.writer.queued_bytes) and queued + len(data) > limits.QUEUE_BYTES:
            self.check_room(len(data))  # a restore may be larger than the limit, but only alone
        future: asyncio.Future[Outcome] = self.loop.create_future()
        deadline = NEVER if patient else self.loop.time() + self.timeout
        self.writer.add(Pending(data, future, deadline, False, settled))
        return future

    def post(self, command: wire.AnyCommand, settled: Callable[[Outcome], None] | None = None) -> None:
        """For clean-up, whose outcome nobody needs and which does no harm twice."""

        def folded(outcome: Outcome) -> None:
            self.posted -= 1
            if settled:
                settled(outcome)

        self.posted += 1
        self.writer.add(Pending(wire.encode(wire.Call(command)), repeatable=True, settled=folded))

    async def submit(self, command: wire.AnyCommand, fence: Fence = (), patient: bool = False) -> Outcome:
        if data := uploads.encode_if_small(command, fence):
            return await self.enqueue(data, patient)
        return await uploads.Upload(self, command, fence, patient).send()

    def start(self, command: wire.AnyCommand, fence: Fence = ()) -> asyncio.Future[Outcome]:
        """Submit patiently, with no need for the caller to stay."""
        data = uploads.encode_if_small(command, fence)
        return self.enqueue(data, True) if data else uploads.Upload(self, command, fence, True).start()

    async def introduce(self, command: wire.AnyCommand, epoch: int) -> Outcome:
        """Submit a command that names blobs which the caller has put in that epoch."""
        return await self.enqueue(wire.encode(wire.Call(command, (), wire.Uploads(epoch, 0))))
