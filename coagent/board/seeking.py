"""Finding work.

Idle workers are listed in the log, and the one that went idle last is asked first. The others hold back
a little, so one new task costs one claim, and a worker that died idle delays nobody for long.
"""

import asyncio
from contextlib import suppress

from coagent import contention
from coagent.board.claim import Claim, find_task, make_claim
from coagent.errors import Damaged, Indeterminate, NotFound, Unavailable
from coagent.failures import describe
from coagent.machine.claims import Fail, Take
from coagent.machine.state import FINISHED, Board, Refusal, TaskRow
from coagent.machine.tasks import best_ready, can_do, ready_for
from coagent.refusals import error_for
from coagent.replica.faults import RETRY
from coagent.replica.renewals import Holding
from coagent.replica.replica import Fence, Replica

HOLD_BACK = 0.02  # for each idle worker that is asked before this one
LONGEST_HOLD_BACK = 0.5
SURVEY = 0.1  # the least time between two looks at all claims


class Seekers:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._lookouts: dict[tuple[str, ...], asyncio.Lock] = {}
        self._taking: dict[tuple[str, ...], int] = {}
        self._challenger: asyncio.Task[None] | None = None

    def mind_overdue_claims(self) -> None:
        """From now on, even while there is other work to do."""
        self._challenger = self._challenger or self._replica.spawn(self._challenge_claims())

    async def _challenge_claims(self) -> None:
        replica = self._replica
        while True:
            # A dead worker's run goes in the same grace as its claim.
            rows, tasks = replica.state.leases.rows.values(), replica.state.board.tasks
            claims = (row for row in rows if row.kind in ("claim", "run") and row.names[0] in tasks)
            await replica.changed("task", contention.challenge(replica, claims))
            await asyncio.sleep(SURVEY)

    async def take(self, take: Take, fence: Fence, patient: bool = False) -> Claim | Refusal | None:
        replica = self._replica
        while True:
            answer = await replica.holder.hold(
                take, fence, take.ttl, renew=not take.detached, patient=patient
            )
            if not isinstance(answer, Holding):
                if answer and answer.reason != "held":
                    raise await error_for(replica, answer)
                return answer
            try:
                if claim := await make_claim(replica, answer, take.detached):
                    return claim
            except Damaged as error:
                # Given back, it would come first again, and stop every worker.
                await replica.submit(Fail(answer.ticket, describe(error), False))
            except NotFound:
                pass  # cancelled and deleted since the grant
            except BaseException:
                replica.holder.let_go(answer)
                raise

    async def take_now(self, take: Take, fence: Fence) -> Claim | None:
        """Waits for nothing but the grace of overdue claims."""
        replica = self._replica
        if not best_ready(replica.state.board, take.skills):
            await replica.reads.catch_up()
        while True:
            if best_ready(replica.state.board, take.skills):
                if isinstance(claim := await self.take(take, fence), Claim):
                    return claim
                continue
            state = replica.state
            claims = [lease for lease in state.leases.rows.values() if lease.kind == "claim"]
            fitting = [c.ticket for c in claims if can_do(take.skills, state.board.tasks[c.names[0]].needs)]
            ended = await contention.sit_out(replica, fitting)
            if not (ended or best_ready(replica.state.board, take.skills)):
                return None

    async def take_named(self, take: Take, id: str, fence: Fence, wait: float | None) -> Claim | None:
        replica = self._replica
        deadline = None if wait is None else replica.loop.time() + wait
        while not isinstance(answer := await self.take(take, fence), Claim):
            if answer and await contention.sit_out(replica, [answer.token]):
                continue
            while (task := find_task(replica.state, id)).status != "ready" or not can_do(
                take.skills, task.needs
            ):
                left = None if deadline is None else deadline - replica.loop.time()
                if task.token and left is not None and left <= 0:
                    raise await error_for(replica, Refusal("held", id, token=task.token))
                if (
                    task.status in FINISHED
                    or not can_do(take.skills, task.needs)
                    or (left is not None and left <= 0)
                ):
                    return None
                await replica.changed(("task", id), left)
        return answer

    async def wait(self, take: Take, fence: Fence, listed: bool = False) -> Claim:
        """Until there is a task, through any outage. A `listed` worker has just said that it is idle."""
        replica, skills = self._replica, take.skills
        lookout = self._lookouts.setdefault(skills, asyncio.Lock())
        while True:
            async with lookout:  # one of this process's idle workers watches for the others
                await self._until_worth_taking(skills, listed)
                self._taking[skills] = self._taking.get(skills, 0) + 1
            try:
                if isinstance(claim := await self.take(take, fence), Claim):
                    return claim
                listed = True
            except (Unavailable, Indeterminate):
                replica.check()
                await asyncio.sleep(RETRY)
            finally:
                self._taking[skills] -= 1
                if lookout.locked():
                    replica.waiters.wake("task")

    async def _until_worth_taking(self, skills: tuple[str, ...], listed: bool) -> None:
        replica, key = self._replica, (self._replica.writer.id, skills)
        noticed: tuple[int, float] | None = None  # the best task's order, and when we first saw it
        while True:
            board, taking = replica.state.board, self._taking.get(skills, 0)
            task, seconds = best_ready(board, skills), None
            if task is None:
                if not (listed or taking or key in board.idle):
                    return
                listed, noticed = True, None
            elif (spare := _count_ready(board, skills) - taking) > 0:
                if noticed is None or noticed[0] != task.order:
                    noticed = (task.order, replica.loop.time())
                ahead = _asked_before(board, key, task) - spare + 1
                seconds = noticed[1] + min(ahead * HOLD_BACK, LONGEST_HOLD_BACK) - replica.loop.time()
                if ahead <= 0 or seconds <= 0:
                    return
            await replica.changed("task", seconds)

    async def seek(self, take: Take, fence: Fence, wait: float | None) -> Claim | None:
        claim = await self.take_now(take, fence) if wait is not None else None
        if claim is None and wait != 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    return await self.wait(Take(take.skills, take.ttl, True, None, take.detached), fence)
        return claim


def _count_ready(board: Board, skills: tuple[str, ...]) -> int:
    """At most."""
    return sum(map(len, ready_for(board, skills)))


def _asked_before(board: Board, key: tuple[int, tuple[str, ...]], task: TaskRow) -> int:
    count = 0
    for other in reversed(board.idle):
        if other == key:
            break
        count += can_do(other[1], task.needs)
    return count
