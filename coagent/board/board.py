"""The board's calls."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Unpack
from weakref import WeakValueDictionary

from coagent import callbacks, checks, fences, telemetry, values
from coagent.board.claim import Claim, find_task, make_claim
from coagent.board.seeking import Seekers
from coagent.board.specs import TaskOptions, check_skills, in_order, make_spec, make_specs, traced
from coagent.board.task import Task, open_card, read_tasks
from coagent.board.work import Stop, Worker
from coagent.decisions import decide, written
from coagent.documents import Case
from coagent.errors import DependencyCycle, InvalidValue, LeaseLost, TaskFailed, WaitTimeout
from coagent.fences import FenceArgument
from coagent.leases import check_ttl, check_wait
from coagent.machine.claims import Take
from coagent.machine.planning import AddTasks, Cancel, Link, Retry, TaskSpec
from coagent.machine.state import FINISHED, STATUSES, State, Status, TaskRow
from coagent.replica.renewals import Holding
from coagent.replica.replica import Replica


@dataclass(eq=False)
class _Unsent:
    """A task from `add_nowait`. The outbox refers to it until the log has it."""

    row: TaskRow


def _id(id: str) -> str:
    return checks.name(id, "A task's id")


class Board:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._seekers = replica, Seekers(replica)
        self._unsent: WeakValueDictionary[str, _Unsent] = WeakValueDictionary()

    # Planning

    async def add(self, title: str, *, fence: FenceArgument = None, **options: Unpack[TaskOptions]) -> Task:
        """Add a task. A known id changes nothing, and returns that task as it is."""
        return (await self._add([make_spec(self._replica.random, title, **options)], fence))[0]

    async def add_many(
        self, tasks: Iterable[Mapping[str, Any]], *, fence: FenceArgument = None
    ) -> builtins.list[Task]:
        """Add all or none. Each is a dict of the arguments of `add`, and may refer to any of the others."""
        return await self._add(make_specs(self._replica.random, tasks), fence)

    async def _add(self, specs: builtins.list[TaskSpec], fence: FenceArgument) -> builtins.list[Task]:
        replica = self._replica
        with telemetry.span("coagent.add", "PRODUCER", task_count=len(specs)):
            await decide(replica, AddTasks(in_order(traced(specs))), fences.current(replica, fence))
        with written("The task is added"):
            return await read_tasks(replica, lambda state: [find_task(state, spec.id) for spec in specs])

    def add_nowait(self, title: str, **options: Unpack[TaskOptions]) -> str:
        """Add a task as a merged write, which works while cut off. Returns its id."""
        replica, payload = self._replica, values.encode(options.pop("payload", None))
        spec = make_spec(replica.random, title, **options)
        if spec.id in spec.refers_to():
            raise DependencyCycle([spec.id, spec.id])
        referred = {id: self._find(replica.state, id) for id in spec.refers_to()}
        replica.check_room(len(payload) + len(title))
        spec.payload, spec.trace = payload, telemetry.current_trace()
        row = spec.row(payload, replica.state.counter + 1, replica.agent, replica.clock.wall_time())
        row.unmet = sum(referred[id].status != "done" for id in spec.after)
        row.not_before = replica.clock.log_time() + spec.delay if spec.delay else None
        if not (row.unmet or spec.delay or spec.serial in replica.state.board.lines):
            row.status = "ready"
        row.status = spec.status or row.status
        replica.merge_task(spec, self._unsent.setdefault(spec.id, _Unsent(row)))
        return spec.id

    async def link(self, id: str, *, after: str | Iterable[str], fence: FenceArgument = None) -> None:
        """Make a task that has not been claimed wait for others too."""
        command = Link(_id(id), checks.names(after, "after"))
        await decide(self._replica, command, fences.current(self._replica, fence))

    async def retry(self, id: str, *, fence: FenceArgument = None) -> None:
        """Give a failed or cancelled task a fresh set of attempts."""
        await decide(self._replica, Retry(_id(id)), fences.current(self._replica, fence))

    async def cancel(self, id: str, *, fence: FenceArgument = None) -> None:
        """Cancel a task and its descendants. A finished one stays, unless it failed and has an undo."""
        await decide(self._replica, Cancel(_id(id)), fences.current(self._replica, fence))

    # Working

    async def claim(
        self,
        id: str | None = None,
        *,
        skills: Iterable[str] = (),
        ttl: float = 30,
        wait: float | None = 0,
        detached: bool = False,
        fence: FenceArgument = None,
    ) -> Claim | None:
        """The best ready task for these skills, or the one named. None if there is none within `wait`."""
        id, wait = None if id is None else _id(id), check_wait(wait)
        take = Take(check_skills(skills), check_ttl(ttl), False, id, bool(detached))
        tokens = fences.current(self._replica, fence)
        self._seekers.mind_overdue_claims()
        if id is None:
            return await self._seekers.seek(take, tokens, wait)
        return await self._seekers.take_named(take, id, tokens, wait)

    async def resume(self, token: int) -> Claim:
        """A handle on a claim that another process, or an earlier one, took."""
        replica, token = self._replica, checks.integer(token, "token")
        await replica.reads.catch_up()
        lease = replica.state.leases.rows.get(token)
        if lease and lease.kind == "claim":
            holding = replica.renewals.find(token) or Holding(lease.ttl, replica.loop.time() - lease.ttl / 3)
            holding.ticket = token
            if claim := await make_claim(replica, holding, detached=True):
                return claim
        raise LeaseLost(token)

    async def work(
        self,
        handler: Callable[[Any], Any],
        *,
        skills: Iterable[str] = (),
        concurrency: int = 1,
        ttl: float = 30,
        until_idle: bool = False,
        stop: Stop | None = None,
    ) -> None:
        """Run `handler(claim)` on task after task. It returns the result, or raises to fail the attempt.

        A plain `def` handler runs in a thread, and gets the sync API's claim.
        """
        if not callable(handler):
            raise InvalidValue("handler must be a function that takes a claim.")
        if stop is not None and not hasattr(stop, "is_set"):
            raise InvalidValue(
                "stop must be an Event, such as asyncio.Event(), which you set to stop the work."
            )
        concurrency = checks.integer(concurrency, "concurrency", minimum=1, maximum=100_000)
        take = Take(check_skills(skills), check_ttl(ttl), True)
        self._replica.check()
        self._seekers.mind_overdue_claims()
        callbacks.caller.set(None)  # handlers need threads of their own, to run side by side
        run = callbacks.as_async(handler, self._replica.tuning.threads)
        worker = Worker(self._replica, self._seekers, run, take, stop)
        await worker.run(concurrency, until_idle)

    # Looking

    def _find(self, state: State, id: str) -> TaskRow:
        unsent = None if id in state.board.tasks else self._unsent.get(id)
        return unsent.row if unsent else find_task(state, id)

    def _unsent_rows(self, state: State) -> builtins.list[TaskRow]:
        return [task.row for task in list(self._unsent.values()) if task.row.id not in state.board.tasks]

    async def get(self, id: str, *, fresh: bool = True) -> Task:
        """Raises `NotFound` for an unknown id."""
        id = _id(id)
        await self._replica.reads.catch_up(fresh)
        return (await read_tasks(self._replica, lambda state: [self._find(state, id)]))[0]

    async def wait(self, id: str, *, timeout: float | None = None, type: Any = None) -> Any:
        """The task's result. Raises `TaskFailed` if it fails or is cancelled, and `WaitTimeout`."""
        replica, id, timeout = self._replica, _id(id), check_wait(timeout, "timeout")
        deadline = None if timeout is None else replica.loop.time() + timeout
        self._seekers.mind_overdue_claims()
        await replica.reads.catch_up()
        while self._find(replica.state, id).status not in FINISHED:
            left = None if deadline is None else deadline - replica.loop.time()
            if left is not None and left <= 0:
                task = await self.get(id, fresh=False)
                why = f": it {task.why}" if task.why else ""
                raise WaitTimeout(f"Task {id!r} is still {task.status} after {timeout:g} s{why}.")
            await replica.changed(("task", id), left)
        task = await self.get(id, fresh=False)
        if task.status != "done":
            raise TaskFailed(id, task.status, task.error)
        return task.result_as(type)

    async def list(
        self, status: Status | None = None, *, limit: int | None = 100, offset: int = 0, fresh: bool = True
    ) -> builtins.list[Task]:
        """Oldest first, or with a `status` in the order in which they reached it."""
        if status is not None and status not in STATUSES:
            raise InvalidValue(f"status must be one of {', '.join(STATUSES)}, not {status!r}.")
        start = checks.integer(offset, "offset", minimum=0)
        end = None if limit is None else start + checks.integer(limit, "limit", minimum=0)

        def choose(state: State) -> Iterable[TaskRow]:
            ids = state.board.tasks if status is None else state.board.by_status[status]
            unsent = (row.id for row in self._unsent_rows(state) if status in (None, row.status))
            return [self._find(state, id) for id in islice(chain(ids, unsent), start, end)]

        await self._replica.reads.catch_up(fresh)
        return await read_tasks(self._replica, choose)

    async def counts(self, *, fresh: bool = True) -> dict[Status, int]:
        """Has every status as a key."""
        await self._replica.reads.catch_up(fresh)
        state = self._replica.state
        counts = {status: len(ids) for status, ids in state.board.by_status.items()}
        for row in self._unsent_rows(state):
            counts[row.status] += 1
        return counts

    async def card(self, id: str, *, fresh: bool = True) -> Case:
        """The task's own case file: fact "title", set "labels", text "description", and notes."""
        id = _id(id)
        await self._replica.reads.catch_up_if_in_reach(fresh)
        return await open_card(self._replica, self._find(self._replica.state, id))
