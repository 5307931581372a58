"""`board.work`: a number of slots that each claim a task, run the handler, and end the claim."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from inspect import iscoroutinefunction
from typing import Any, Protocol

from coagent import fences
from coagent.board.claim import Claim, Ending
from coagent.board.seeking import Seekers
from coagent.errors import CoagentError, Indeterminate, LeaseLost, Unavailable
from coagent.failures import describe, is_suspension, is_worth_retrying
from coagent.machine.claims import Complete, Fail, Take
from coagent.machine.expiry import Release
from coagent.machine.runs import open_waits
from coagent.machine.state import FINISHED, Refusal, State
from coagent.machine.tasks import best_ready, can_do, waits_for
from coagent.replica.carrying import carry_value
from coagent.replica.faults import RETRY
from coagent.replica.replica import Replica

log = logging.getLogger("coagent")
IDLE_SURVEY = 0.005  # the least time between two looks at whether work is left
THREAD_EVENT_POLL = 0.05


class Stop(Protocol):
    """An `Event` of asyncio, anyio, threading or multiprocessing."""

    def is_set(self) -> bool: ...


class Worker:
    def __init__(
        self,
        replica: Replica,
        seekers: Seekers,
        handler: Callable[[Claim], Awaitable[Any]],
        take: Take,
        stop: Stop | None,
    ) -> None:
        self._replica, self._seekers, self._handler, self._take, self._stop = (
            replica,
            seekers,
            handler,
            take,
            stop,
        )
        self._fence = fences.current(replica)
        self._stopping = False
        self._idle: dict[asyncio.Task[Any], None] = {}

    async def run(self, concurrency: int, until_idle: bool) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                slots = [group.create_task(self._slot()) for _ in range(concurrency)]
                watchers = [group.create_task(self._stop_when_idle())] if until_idle else []
                watchers += [group.create_task(self._stop_when_told(self._stop))] if self._stop else []
                await asyncio.wait(slots)
                for watcher in watchers:
                    watcher.cancel()
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__

    def _should_stop(self) -> bool:
        return self._stopping or (self._stop is not None and self._stop.is_set())

    def _stop_now(self) -> None:
        self._stopping = True
        for slot in self._idle:
            slot.cancel()

    async def _stop_when_told(self, stop: Stop) -> None:
        if iscoroutinefunction(wait := getattr(stop, "wait", None)):
            await wait()
        while not stop.is_set():
            await asyncio.sleep(THREAD_EVENT_POLL)
        self._stop_now()

    async def _stop_when_idle(self) -> None:
        replica, skills = self._replica, self._take.skills
        while True:
            if has_work(replica.state, skills):
                await replica.changed("task")
                await asyncio.sleep(IDLE_SURVEY)
                continue
            try:
                await replica.reads.catch_up()
            except Unavailable:
                replica.check()
                await asyncio.sleep(RETRY)
                continue
            if not has_work(replica.state, skills):
                return self._stop_now()

    async def _slot(self) -> None:
        claim, listed = None, False
        while True:
            claim = claim or await self._wait_for_task(listed)
            if claim is None:
                return
            if self._should_stop():
                await claim._begin_ending(Release(claim.token))
                return
            ending = claim._begin_ending(await self._handle(claim))
            done, claim, listed = claim, None, False
            try:
                if not self._should_stop():
                    # Queued at once, so ending one task and claiming the next share an entry.
                    taken = await self._seekers.take(self._take, self._fence, patient=True)
                    claim, listed = (taken, False) if isinstance(taken, Claim) else (None, True)
            except (Unavailable, Indeterminate):
                self._replica.check()
            await self._confirm(done, ending)

    async def _confirm(self, claim: Claim, ending: asyncio.Future[Any]) -> None:
        if not ending.done():
            await asyncio.wait([ending])
        self._replica.check()
        if error := ending.exception():
            log.warning("The result of task %r cannot be stored: %s", claim.task.id, error)
        elif isinstance(ending.result(), Refusal):
            log.warning("The claim on task %r ended before its handler did.", claim.task.id)

    async def _wait_for_task(self, listed: bool) -> Claim | None:
        slot = asyncio.current_task()
        assert slot
        if self._should_stop():
            return None
        self._idle[slot] = None
        try:
            return await self._seekers.wait(self._take, self._fence, listed)
        finally:
            del self._idle[slot]

    async def _handle(self, claim: Claim) -> Ending:
        """Gives the ending that the handler has earned, in case it has not ended the claim itself."""
        token = claim.token
        try:
            claim._enter()
        except LeaseLost:
            return Release(token)
        try:
            result = await self._handler(claim)
        except BaseException as error:
            slot = asyncio.current_task()
            if claim._leave(error) or is_suspension(error):
                return Release(token)
            if claim._is_own_cancellation(error):
                return Complete(token, carry_value(None))
            is_own_cancellation = isinstance(error, asyncio.CancelledError) and slot and not slot.cancelling()
            if not (isinstance(error, Exception) or is_own_cancellation):
                if not self._replica.failure:
                    claim._begin_ending(Release(token))
                raise
            if not claim.lost:
                log.warning("Attempt %d at task %r failed.", claim.attempt, claim.task.id, exc_info=error)
            return Fail(token, describe(error), is_worth_retrying(error))
        claim._leave(None)
        try:
            return Complete(token, carry_value(result))
        except CoagentError as error:
            log.warning("The result of task %r cannot be stored: %s", claim.task.id, error)
            return Fail(token, describe(f"Its result cannot be stored: {error}"), False)


def has_work(state: State, skills: tuple[str, ...]) -> bool:
    """Whether a task for these skills is ready, claimed, or waits only for what can still happen."""
    board, tasks = state.board, state.board.tasks
    if best_ready(board, skills) or any(can_do(skills, tasks[id].needs) for id in board.by_status["claimed"]):
        return True
    stuck: dict[str, bool] = {}
    for id in board.by_status["blocked"]:
        if can_do(skills, tasks[id].needs) and not _is_stuck(state, id, stuck):
            return True
    return False


def _is_stuck(state: State, id: str, known: dict[str, bool]) -> bool:
    """Whether it cannot go on until a person steps in."""
    board, stack, entered = state.board, [id], set()
    while stack:
        task = board.tasks[stack[-1]]
        entered.add(task.id)
        others = list(waits_for(board, task)) if task.status == "blocked" else []
        if unknown := [other for other in others if other not in known and other not in entered]:
            stack += unknown
        else:
            waits = open_waits(state.runs[task.id]) if task.parked else {}
            needs_answer = bool(task.parked) and all(waits[name].due is None for name in task.parked)
            known[stack.pop()] = (
                task.status in FINISHED or needs_answer or any(known.get(other, True) for other in others)
            )
    return known[id]
