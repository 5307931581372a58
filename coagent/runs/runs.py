"""Runs, as people and other processes deal with them."""

from __future__ import annotations

import builtins
from contextlib import suppress
from itertools import islice
from typing import Any, get_args

from coagent import checks, fences, values
from coagent.decisions import decide, written
from coagent.errors import InvalidState, InvalidValue, NotFound
from coagent.machine.planning import Retry
from coagent.machine.runs import Answer, Fork, open_waits, owner_of
from coagent.replica.carrying import carry_value
from coagent.replica.replica import Replica
from coagent.runs import journal, views
from coagent.runs.ownership import Ownership
from coagent.runs.passes import Pass
from coagent.runs.views import Question, RunInfo, RunStatus

RESOLVING_TTL = 5.0


def _id(id: str) -> str:
    return checks.name(id, "A run's id")


class Runs:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    async def get(self, id: str, *, fresh: bool = True) -> RunInfo:
        """With its steps. Raises `NotFound` for an unknown id."""
        replica, id = self._replica, _id(id)
        await replica.reads.catch_up(fresh)
        row, recorded = await journal.load(replica, id)
        waits = dict(row.waits or {})
        questions = {q.name: q for q in await views.read_questions(replica, [(id, name) for name in waits])}
        journal.find_run(replica.state, id)
        is_owned = owner_of(replica.state, id) is not None
        steps = [
            views.wait_info(name, waits[name], questions.get(name), views.is_over(replica.state, id))
            if name in waits
            else views.step_info(name, recorded.steps[name], is_owned)
            for name in views.in_order(row, recorded)
            if name in waits or name in recorded.steps
        ]
        return views.run_info(replica.state, id, steps)

    async def list(
        self, status: RunStatus | None = None, *, limit: int | None = 100, offset: int = 0, fresh: bool = True
    ) -> builtins.list[RunInfo]:
        """Oldest first, without their steps."""
        if status is not None and status not in get_args(RunStatus):
            raise InvalidValue(f"status must be one of {', '.join(get_args(RunStatus))}, not {status!r}.")
        start = checks.integer(offset, "offset", minimum=0)
        end = None if limit is None else start + checks.integer(limit, "limit", minimum=0)
        await self._replica.reads.catch_up(fresh)
        state = self._replica.state
        ids = (id for id in state.runs if status is None or views.status_of(state, id) == status)
        return [views.run_info(state, id) for id in islice(ids, start, end)]

    async def questions(self, *, fresh: bool = True) -> builtins.list[Question]:
        """Those that wait for an answer, oldest first."""
        await self._replica.reads.catch_up(fresh)
        state = self._replica.state
        asking = [id for id in state.asking if not views.is_over(state, id)]
        wanted = [(id, name) for id in asking for name in open_waits(state.runs[id])]
        return sorted(await views.read_questions(self._replica, wanted), key=lambda question: question.time)

    async def answer(self, id: str, name: str, answer: Any) -> Question:
        """The first answer wins. The question comes back with that one, and who gave it."""
        replica, id, name = self._replica, _id(id), checks.name(name, "A question's name")
        await decide(replica, Answer(id, name, carry_value(answer)), fences.current(replica))
        with written("The question is answered"):
            for question in await views.read_questions(replica, [(id, name)]):
                return question
        raise NotFound("run", id)

    async def resolve(self, id: str, name: str, *, result: Any = None, retry: bool = False) -> None:
        """Settle an effect that failed, or whose outcome is unknown: it gave `result`, or may be tried again.

        A task that has failed for it is retried.
        """
        replica, id, name = self._replica, _id(id), checks.name(name, "An effect's name")
        if retry and result is not None:
            raise InvalidValue(
                "Pass result= if the effect happened, or retry=True if it did not, but not both."
            )
        data = None if retry else values.encode(result)
        inside = replica.owned_runs.get(id)
        if inside and inside[0] in fences.current(replica):
            return await _settle(inside[1], name, data)
        await replica.reads.catch_up()
        journal.find_run(replica.state, id)
        ownership = Ownership(replica, id, RESOLVING_TTL, "if_dead", None)
        await ownership.take()
        try:
            current = Pass(replica, id, *await journal.load(replica, id), None)
            current.fence = (ownership.token,)
            await _settle(current, name, data)
        except BaseException:
            ownership.abandon()
            raise
        with written("The effect is settled"):
            await ownership.give_up(None, None, current)
            run, task = replica.state.runs.get(id), replica.state.board.tasks.get(id)
            if run and run.of_task and task and task.status == "failed":
                with suppress(InvalidState):  # someone else has retried it
                    await decide(replica, Retry(id), fences.current(replica))

    async def fork(self, id: str, new_id: str, *, before: str) -> RunInfo:
        """Make a run that has recorded what this one had before the step `before`."""
        replica, id, new_id = self._replica, _id(id), _id(new_id)
        await replica.reads.catch_up()
        row, recorded = await journal.load(replica, id)
        names = views.in_order(row, recorded)
        if checks.name(before, "before") not in names:
            raise NotFound(f"step of run {id!r} named", before)
        kept = names[: names.index(before)]
        steps = {name: recorded.steps[name] for name in kept if name in recorded.steps}
        if undone := [name for name, step in steps.items() if step.undone or step.undo_error]:
            raise InvalidState(f"Effect {undone[0]!r} of run {id!r} was compensated. Fork before it.")
        entries = sorted(index for step in steps.values() for index in step.entries)
        waits = [
            name for name in kept if row.waits and name in row.waits and row.waits[name].status != "open"
        ]
        command = Fork(id, row.seed, new_id, replica.random.randbytes(16), entries, waits)
        await decide(replica, command, fences.current(replica))
        with written("The fork is made"):
            return await self.get(new_id, fresh=False)


async def _settle(current: Pass, name: str, result: bytes | None) -> None:
    step = current.journal.steps.get(name)
    if step is None or step.kind != "effect":
        raise NotFound(f"effect of run {current.id!r} named", name)
    if step.outcome not in ("began", "failed") or current.is_at_work_on(name):
        raise InvalidState(
            f"Effect {name!r} of run {current.id!r} has no unknown or failed outcome to settle."
        )
    await current.record(
        current.entry("reset" if result is None else "done", "effect", name, result or b"", shape="given")
    )
