"""A claim: one worker's hold on one task."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from coagent import callbacks, checks, contention, fences, telemetry
from coagent.blocks import AsyncBlock
from coagent.board.task import Task, has_card, read_tasks
from coagent.decisions import decide
from coagent.errors import (
    CoagentError,
    Indeterminate,
    LeaseLost,
    NotFound,
    Suspended,
    TaskCancelled,
    TaskFailed,
)
from coagent.failures import describe, is_suspension, is_worth_retrying
from coagent.leases import check_names, check_ttl, check_wait
from coagent.machine.claims import SUSPENDED, AwaitTasks, Complete, Fail
from coagent.machine.expiry import Extend, Release
from coagent.machine.leases import Acquire
from coagent.machine.runs import Park
from coagent.machine.state import FINISHED, Outcome, Refusal, State, TaskRow
from coagent.refusals import error_for
from coagent.replica.carrying import carry_value
from coagent.replica.faults import out_of_reach
from coagent.replica.renewals import Holding
from coagent.replica.replica import Replica

if TYPE_CHECKING:
    from coagent.runs.run import Run
    from coagent.workspace import Workspace

RUN_TTL = 10.0
Ending = Complete | Fail | Release


class Claim(AsyncBlock):
    """In `async with`, an exception fails the attempt and a clean exit completes the task.

    The first ending wins, and later ones do nothing.
    """

    task: Task
    token: int

    def __init__(
        self, replica: Replica, holding: Holding, task: Task, inputs: list[Task], detached: bool
    ) -> None:
        self._replica, self._holding, self._inputs, self._detached = replica, holding, inputs, detached
        self.task = task
        self.token = holding.ticket
        self._ending: asyncio.Future[Outcome] | None = None
        self._run: Run | None = None
        self._blocks: list[tuple[fences.Block, telemetry.AttemptSpan | None, float]] = []

    def __repr__(self) -> str:
        return f"Claim(task={self.task.id!r}, token={self.token})"

    @property
    def workspace(self) -> Workspace:
        """In a plain `def` handler this is the sync API's, whichever API called `work`."""
        workspace: Workspace = self._replica.workspace
        return workspace

    @property
    def inputs(self) -> dict[str, Any]:
        """The results of the task's dependencies, by id."""
        return {task.id: task.result for task in self._inputs}

    def input_as(self, id: str, type: Any) -> Any:
        for task in self._inputs:
            if task.id == id:
                return task.result_as(type)
        raise NotFound("dependency", id)

    @property
    def attempt(self) -> int:
        """1 on the first try."""
        return len(self.task._row.attempts) + 1

    @property
    def lost(self) -> bool:
        """For a handler in a thread, which cannot be cancelled, to look at between its steps."""
        return self._holding.ended or self.token not in self._replica.state.leases.rows

    async def complete(self, result: Any = None) -> None:
        await self._end(Complete(self.token, carry_value(result)))

    async def fail(self, error: object = "failed", *, retry: bool = True) -> None:
        await self._end(Fail(self.token, describe(error), bool(retry)))

    async def release(self) -> None:
        """Give the task back, at no cost of an attempt."""
        await self._end(Release(self.token))

    async def renew(self, ttl: float | None = None) -> None:
        """Keep a detached claim for another `ttl`. Other claims are renewed without being told."""
        ttl = None if ttl is None else check_ttl(ttl)
        sent = self._replica.loop.time()
        await decide(self._replica, Extend(self.token, ttl), ())
        holding = self._holding
        holding.ttl, holding.due = ttl or holding.ttl, sent
        holding.confirm(sent)
        if self.token in self._replica.renewals.held:
            self._replica.holder.keep(holding)

    async def reserve(self, *names: str, wait: float | None = None) -> None:
        """Lease these names until the claim ends."""
        request = Acquire("lease", check_names(names), self._holding.ttl, owner=self.token)
        await contention.acquire(
            self._replica, request, check_wait(wait), fences.current(self._replica, self)
        )

    def run(self) -> Run:
        """The task's own durable run, for a `with` block. It has the task's id."""
        from coagent.runs.run import Run  # runs are built on claims

        # A detached claim outlives a process that dies, and must not wait long for that one's run.
        ttl = min(self._holding.ttl, RUN_TTL) if self._detached else self._holding.ttl
        self._run = self._run or Run(self._replica, self.task.id, ttl, None, self)
        return self._run

    async def wait_for(self, ids: Iterable[str], *, settled: bool = False) -> dict[str, Task]:
        """These tasks, once they are done. Until then the claim is given up, by raising `Suspended`.

        A failed or cancelled one raises `TaskFailed`, unless `settled` accepts those too.
        """
        replica, wanted = self._replica, checks.names(ids, "ids")
        if current := self._run and self._run._current:
            known = replica.state.board.tasks
            if any(id in known and known[id].status not in FINISHED for id in wanted):
                if current.must_turn_back:
                    await current.refuse_to_advance()
                await current.until_quiet()
        await self._suspend_if(AwaitTasks(self.token, wanted, bool(settled)))
        tasks = await read_tasks(replica, lambda state: [find_task(state, id) for id in wanted])
        for task in tasks:
            if task.status in ("failed", "cancelled") and not settled:
                raise TaskFailed(task.id, task.status, task.error)
        if any(task.status not in FINISHED for task in tasks):  # someone has just retried one
            return await self.wait_for(wanted, settled=settled)
        return {task.id: task for task in tasks}

    async def _suspend_if(self, command: AwaitTasks | Park) -> None:
        with self._ending_elsewhere():
            if await decide(self._replica, command, fences.current(self._replica), patient=True) == SUSPENDED:
                self._mark_ended()
                if self._run and self._run._current:
                    self._run._current.suspended = True
                raise Suspended

    @contextmanager
    def _ending_elsewhere(self) -> Iterator[None]:
        """Around another command that may end this claim."""
        self._holding.ending = True
        try:
            yield
        finally:
            self._holding.ending = self._ending is not None

    def _mark_ended(self) -> None:
        self._ending = self._replica.loop.create_future()
        self._ending.set_result(None)
        self._holding.ended = True

    def _begin_ending(self, command: Ending) -> asyncio.Future[Outcome]:
        """It outlasts an outage, and the claim is renewed until it is folded."""
        if self._ending is None:
            holding, self._run = self._holding, None  # the two refer to each other
            self._ending = self._replica.start(command, fences.current(self._replica))
            holding.ending = True
            self._ending.add_done_callback(lambda ending: self._ended(ending, holding))
        return self._ending

    def _ended(self, ending: asyncio.Future[Outcome], holding: Holding) -> None:
        if not ending.cancelled() and (error := ending.exception()) and not self._replica.failure:
            # Given back for free, the task would run again at once, and again not be stored.
            self._replica.post(Fail(self.token, describe(error)))
        # An ending can be refused for an enclosing lease, and then nobody is left to finish the task.
        if ending.cancelled() or ending.exception() or ending.result() is not None:
            self._replica.holder.let_go(holding)

    async def _end(self, command: Ending) -> None:
        replica, ending = self._replica, self._begin_ending(command)
        if not ending.done() and not (await asyncio.wait([ending], timeout=replica.timeout))[0]:
            cause = out_of_reach(replica.timeout, replica.writer.trouble)
            raise Indeterminate(f"{cause} The end of task {self.task.id!r} is still on its way.")
        if ending.cancelled():
            raise Indeterminate(f"{replica.failure} Task {self.task.id!r} may have ended as you asked.")
        if isinstance(outcome := ending.result(), Refusal):
            raise await error_for(replica, outcome)

    def _enter(self) -> None:
        if self._holding.ended:
            self._replica.check()
            raise LeaseLost(self.token)
        if self._detached:
            self._replica.holder.keep(self._holding)
            self._replica.renewals.review(self._replica.state)
        row, is_async = self.task._row, callbacks.caller.get() is None
        span = telemetry.attempt(row.trace, is_async, row.id, len(row.attempts) + 1)
        self._blocks.append(
            (fences.Block(self._replica, self._holding, self.token), span, self._replica.loop.time())
        )

    def _leave(self, error: BaseException | None) -> bool:
        """Whether the claim was lost, and `error` only our interruption."""
        block, span, began = self._blocks.pop()
        interrupted = block.leave(error)
        if span or telemetry.is_metered():
            outcome = (
                "lost"
                if interrupted
                else "suspended"
                if is_suspension(error)
                else "failed"
                if error
                else "returned"
            )
            if span:
                span.end(outcome, error)
            if telemetry.is_metered():
                telemetry.measure(
                    "coagent.attempt.duration", self._replica.loop.time() - began, outcome=outcome
                )
        return interrupted

    async def __aenter__(self) -> Self:
        self._enter()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._leave(error):
            self._replica.check()
            raise LeaseLost(self.token, f"claim on task {self.task.id!r}") from None
        if self._ending is None:
            if error is None or self._is_own_cancellation(error):
                await self.complete()
            elif isinstance(error, Exception):
                with suppress(CoagentError):
                    await self.fail(error, retry=is_worth_retrying(error))
            elif not self._replica.failure:
                self._begin_ending(Release(self.token))
        return (is_suspension(error) or self._is_own_cancellation(error)) and self._holding.ended

    def _is_own_cancellation(self, error: BaseException | None) -> bool:
        """Its run has undone the effects by then, which is all that was left to do."""
        return isinstance(error, TaskCancelled) and error.id == self.task.id and self.task.cancelling


def find_task(state: State, id: str) -> TaskRow:
    row = state.board.tasks.get(id)
    if row is None:
        raise NotFound("task", id)
    return row


async def make_claim(replica: Replica, holding: Holding, detached: bool) -> Claim | None:
    """None if the claim has ended already."""
    state = replica.state
    lease = state.leases.rows.get(holding.ticket)
    if lease is None:
        return None
    row = state.board.tasks[lease.names[0]]
    if isinstance(row.payload, bytes) and not row.after and not has_card(replica, row.id):
        return Claim(replica, holding, Task(replica, row), [], detached)
    ids = (row.id, *row.after)
    task, *inputs = await read_tasks(replica, lambda state: [find_task(state, id) for id in ids])
    return Claim(replica, holding, task, inputs, detached)
