"""Claims: a lease on one task, and the ways in which it ends.

A failure, a lapse or a timeout costs an attempt, and the next one waits twice as long as the last.
Giving a claim back, or giving it up to wait for other tasks, costs nothing.
"""

from coagent.machine import leases, tasks
from coagent.machine.bulk import Value
from coagent.machine.command import Change, Command, Fold
from coagent.machine.state import FINISHED, AttemptRow, Ending, LeaseRow, Outcome, Refusal, State, TaskRow

LONGEST_BACKOFF = 300.0
ATTEMPTS_KEPT = 100
IDLE_KEPT = 256


class Take(Command):
    """Claims a task. Gives the token, or None when nothing is ready."""

    skills: tuple[str, ...]
    ttl: float
    waiting: bool = False  # the worker stays, and should be asked first when work comes
    id: str | None = None
    detached: bool = False

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        if self.id is None:
            return None
        task = fold.state.board.tasks.get(self.id)
        if task is None:
            return Refusal("missing", self.id, "task")
        return Refusal("held", self.id, token=task.token) if task.token else None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state, board, skills = fold.state, fold.state.board, self.skills
        task = tasks.best_ready(board, skills) if self.id is None else board.tasks[self.id]
        if board.idle:
            board.idle.pop((fold.writer, skills), None)
        if task is None:
            if self.waiting:
                board.idle[fold.writer, skills] = None
                if len(board.idle) > IDLE_KEPT:
                    del board.idle[next(iter(board.idle))]
            return None
        if self.id is not None and not (task.status == "ready" and tasks.can_do(skills, task.needs)):
            return None
        token = task.token = fold.next_number()
        writer = 0 if self.detached else fold.writer
        lease = state.leases.rows[token] = LeaseRow(
            token, "claim", (task.id,), writer, fold.agent, self.ttl, state.now + self.ttl, fold.time, token
        )
        if task.timeout is not None:
            lease.deadline = fold.set_timer(task.timeout, "timeout", task.id)
        if task.serial is not None:
            board.lines[task.serial].running = task.id
        tasks.set_status(fold, task, "claimed")
        return token


def check_claim(state: State, token: int) -> Refusal | None:
    lease = state.leases.rows.get(token)
    return None if lease and lease.kind == "claim" else Refusal("lost", token=token)


def unclaim(fold: Fold, lease: LeaseRow) -> TaskRow:
    """The caller gives the task its next status."""
    board = fold.state.board
    task = board.tasks[lease.names[0]]
    task.token = 0
    leases.remove(fold, lease, "released")
    if task.serial is not None:
        line = board.lines[task.serial]
        line.running = None
        tasks.settle(fold, board.tasks[line.ids[0]])
    return task


def give_back(fold: Fold, lease: LeaseRow) -> None:
    tasks.reopen(fold, unclaim(fold, lease))


def end_attempt(fold: Fold, lease: LeaseRow, outcome: Ending, error: str | None) -> TaskRow:
    task = unclaim(fold, lease)
    attempt = AttemptRow(lease.agent, lease.started, fold.time, outcome, error)
    task.attempts = (*task.attempts[1 - ATTEMPTS_KEPT :], attempt) if task.attempts else (attempt,)
    task.error = error
    return task


def fail(fold: Fold, lease: LeaseRow, outcome: Ending, error: str, *, retry: bool = True) -> None:
    task = end_attempt(fold, lease, outcome, error)
    task.failures += 1
    fold.changes.append(Change("task", task.id, f"attempt_{outcome}", lease.agent))
    if not retry or task.failures >= task.max_attempts:
        tasks.finish(fold, task, "failed")
        return
    # A first lapse has had its wait already, and its challenger wants the task now.
    if task.backoff and (outcome != "lost" or task.failures > 1):
        delay = min(task.backoff * 2 ** min(task.failures - 1, 30), max(LONGEST_BACKOFF, task.backoff))
        task.not_before = fold.set_timer(delay, "delay", task.id)
    tasks.reopen(fold, task)


def time_out(fold: Fold, id: str) -> None:
    task = fold.state.board.tasks.get(id)
    lease = fold.state.leases.rows.get(task.token) if task else None
    if task and lease and lease.deadline is not None and lease.deadline <= fold.state.now:
        fail(fold, lease, "timeout", f"{lease.agent} did not finish in {task.timeout:g} s")


class EndClaim(Command):
    token: int

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return check_claim(fold.state, self.token)


class Complete(EndClaim):
    result: Value

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        task = end_attempt(fold, fold.state.leases.rows[self.token], "done", None)
        if task.cancelling is None:
            task.result = fold.state.bulk.keep(self.result)
        tasks.finish(fold, task, "done")
        return None


class Fail(EndClaim):
    error: str
    retry: bool = True

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        fail(fold, fold.state.leases.rows[self.token], "failed", self.error, retry=self.retry)
        return None


SUSPENDED = 1


class AwaitTasks(EndClaim):
    """Gives `SUSPENDED` and ends the claim, unless the wait is over already."""

    ids: tuple[str, ...]
    settled: bool

    def _unfinished(self, state: State) -> list[str]:
        statuses = [state.board.tasks[id].status for id in self.ids]
        if not self.settled and ("failed" in statuses or "cancelled" in statuses):
            return []
        return [id for id, status in zip(self.ids, statuses, strict=True) if status not in FINISHED]

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        state = fold.state
        if refusal := check_claim(state, self.token):
            return refusal
        for id in self.ids:
            if id not in state.board.tasks:
                return Refusal("missing", id, "task")
        own = state.leases.rows[self.token].names[0]
        path = tasks.path_between(state.board, self._unfinished(state), own)
        return Refusal("cycle", path=(own, *path)) if path else None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        lease, unfinished = state.leases.rows[self.token], self._unfinished(state)
        task = state.board.tasks[lease.names[0]]
        for other in map(state.board.tasks.__getitem__, self.ids):
            other.readers, task.read = (
                tasks.with_name(other.readers, task.id),
                tasks.with_name(task.read, other.id),
            )
        if not unfinished:
            return None
        unclaim(fold, lease)
        task.awaits, task.awaits_settled = dict.fromkeys(unfinished), self.settled
        for other in map(state.board.tasks.__getitem__, unfinished):
            other.waiters = tasks.with_name(other.waiters, task.id)
        tasks.reopen(fold, task)
        return SUSPENDED
