"""Durable runs.

A run has one owner at a time, by a lease, and only the owner adds to its journal, so the machine need
not read that. It decides only what others race for: answers, and the ends of questions and sleeps.
"""

from bisect import bisect_left

from msgspec.structs import replace

from coagent import values
from coagent.machine import claims, leases, series, tasks
from coagent.machine.bulk import Value
from coagent.machine.command import Change, Command, Fold, check_room
from coagent.machine.state import LeaseRow, Outcome, Refusal, RunEnd, RunRow, State, WaitRow, WaitStatus

_YES_OR_NO = values.encode(True), values.encode(False)


def owner_of(state: State, id: str) -> LeaseRow | None:
    for ticket in state.leases.tickets.get(leases.lease_key("run", id), ()):
        if (lease := state.leases.find(ticket)) and lease.granted:
            return lease
    return None


def remove(fold: Fold, id: str) -> None:
    state, run = fold.state, fold.state.runs.pop(id)
    series.truncate(run.journal, state.bulk, 0)
    for wait in (run.waits or {}).values():
        state.bulk.drop(wait.prompt)
        state.bulk.drop(wait.answer)
    state.asking.pop(id, None)
    fold.changes.append(Change("run", id, "deleted"))


def is_leased(state: State, id: str) -> bool:
    return leases.lease_key("run", id) in state.leases.tickets


def _check_owner(state: State, id: str, fence: tuple[int, ...]) -> Refusal | None:
    owner = owner_of(state, id)
    return None if owner and owner.token in fence else Refusal("lost", token=fence[-1] if fence else 0)


class Own(leases.Acquire):
    """Asks for a run's lease, and makes the run if there is none."""

    seed: bytes = b""  # of its idempotency keys
    of_task: bool = False

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        is_new = self.names[0] not in fold.state.runs
        refusal = check_room("run", len(fold.state.runs) + 1) if is_new else None
        return refusal or leases.Acquire.check(self, fold, fence)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state, id = fold.state, self.names[0]
        if id not in state.runs:
            state.runs[id] = RunRow(self.seed, bytearray(), fold.agent, fold.time)
            fold.changes.append(Change("run", id, "added"))
        run = state.runs[id]
        run.of_task |= self.of_task
        for outer in map(state.leases.rows.__getitem__, fence):
            if outer.kind in ("claim", "run") and not (self.of_task and outer.names[0] == id):
                run.within = tasks.with_name(run.within, outer.names[0])
        return leases.Acquire.apply(self, fold, fence)


class Record(Command):
    run: str
    entry: Value
    starts_effect: bool = False
    owes_undo: bool | None = None  # None leaves it as it is

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return _check_owner(fold.state, self.run, fence)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        run = fold.state.runs[self.run]
        series.append(run.journal, fold.state.bulk, self.entry)
        run.has_effects |= self.starts_effect
        run.owes_undo = run.owes_undo if self.owes_undo is None else self.owes_undo
        run.end = run.error = run.finished = None
        fold.changes.append(Change("run", self.run, "recorded"))
        return None


class EndPass(Command):
    """Says how the owner's pass through the run ended, and gives the run up."""

    token: int
    end: RunEnd | None
    error: str | None = None
    release: bool = True

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return leases.check_fence(fold.state.leases, [self.token])

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        lease = fold.state.leases.rows[self.token]
        run = fold.state.runs[lease.names[0]]
        run.end, run.error, run.finished = self.end, self.error, fold.state.now if self.end else None
        fold.changes.append(Change("run", lease.names[0], self.end or "interrupted"))
        if self.release:
            leases.remove(fold, lease, "released")
        return None


class BeginWait(Command):
    """Asks a question or, without a prompt, begins a sleep."""

    run: str
    name: str
    prompt: Value | None
    fingerprint: bytes
    seconds: float | None
    yes_or_no: bool = False

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return _check_owner(fold.state, self.run, fence)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state, run = fold.state, fold.state.runs[self.run]
        run.waits = run.waits or {}
        if self.name in run.waits:
            return None
        wait = run.waits[self.name] = WaitRow(self.fingerprint, series.length(run.journal), fold.time)
        wait.yes_or_no = self.yes_or_no
        run.end = run.error = run.finished = None
        if self.seconds is not None:
            wait.due = fold.set_timer(self.seconds, "wait", self.run)
        if self.prompt is not None:
            wait.prompt = state.bulk.keep_near(self.prompt)
            state.asking[self.run] = None
        fold.changes.append(Change("run", self.run, "sleeping" if self.prompt is None else "asked"))
        return None


def open_waits(run: RunRow) -> dict[str, WaitRow]:
    return {name: wait for name, wait in (run.waits or {}).items() if wait.status == "open"}


def _close(fold: Fold, id: str, name: str, wait: WaitRow, status: WaitStatus) -> None:
    state, run = fold.state, fold.state.runs[id]
    wait.status, wait.ended = status, fold.time
    if all(other.prompt is None for other in open_waits(run).values()):
        state.asking.pop(id, None)
    fold.changes.append(Change("run", id, status))
    task = state.board.tasks.get(id)
    if task and name in task.parked:
        task.parked = ()
        tasks.settle(fold, task)


def time_out(fold: Fold, id: str) -> None:
    for name, wait in open_waits(fold.state.runs[id]).items() if id in fold.state.runs else ():
        if wait.due is not None and wait.due <= fold.state.now:
            _close(fold, id, name, wait, "over" if wait.prompt is None else "expired")


class Answer(Command):
    """The first answer wins, and gives 1. A later one changes nothing."""

    run: str
    name: str
    answer: Value

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        run = fold.state.runs.get(self.run)
        if run is None:
            return Refusal("missing", self.run, "run")
        wait = (run.waits or {}).get(self.name)
        if wait is None or wait.prompt is None:
            return Refusal("missing", self.name, f"question of run {self.run!r} named")
        if wait.status == "expired":
            return Refusal("state", self.run, f"Question {self.name!r} of run {self.run!r} has expired.")
        if wait.status == "open" and wait.yes_or_no and self.answer not in _YES_OR_NO:
            return Refusal(
                "state", self.run, f"Question {self.name!r} of run {self.run!r} takes true or false."
            )
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        wait = (fold.state.runs[self.run].waits or {})[self.name]
        if wait.status != "open":
            return None
        wait.answer, wait.answered_by = fold.state.bulk.keep(self.answer), fold.agent
        _close(fold, self.run, self.name, wait, "answered")
        return 1


class Reject(Command):
    """Opens a question again, because its asker cannot read the answer."""

    run: str
    name: str
    why: str

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return _check_owner(fold.state, self.run, fence)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        wait = (state.runs[self.run].waits or {})[self.name]
        state.bulk.drop(wait.answer)
        wait.status, wait.rejected = "open", self.why
        wait.answer = wait.answered_by = wait.ended = None
        if wait.due is not None:
            wait.due = fold.set_timer(max(wait.due - state.now, 0), "wait", self.run)
        state.asking[self.run] = None
        fold.changes.append(Change("run", self.run, "asked"))
        return None


class Park(claims.EndClaim):
    """Gives `SUSPENDED` and ends the claim until one of these waits is over, unless one is already."""

    names: tuple[str, ...]

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        lease = fold.state.leases.rows[self.token]
        waiting = open_waits(fold.state.runs[lease.names[0]])
        if not all(name in waiting for name in self.names):
            return None
        task = claims.unclaim(fold, lease)
        task.parked = self.names
        tasks.reopen(fold, task)
        return claims.SUSPENDED


class Fork(Command):
    run: str
    source_seed: bytes  # tells the run that was read from a later one of its name
    new: str
    seed: bytes
    entries: list[int]
    waits: list[str]

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        runs = fold.state.runs
        if self.run not in runs or runs[self.run].seed != self.source_seed:
            return Refusal("missing", self.run, "run")
        if self.new in runs:
            return Refusal("state", self.new, f"Run {self.new!r} exists already. Fork into a new id.")
        return check_room("run", len(runs) + 1)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state, bulk, source = fold.state, fold.state.bulk, fold.state.runs[self.run]
        run = RunRow(self.seed, series.shared(source.journal, bulk, self.entries), fold.agent, fold.time)
        run.inherited, run.forked_from, run.waits = len(self.entries), self.run, {}
        for name in self.waits:
            wait = run.waits[name] = replace((source.waits or {})[name])
            wait.at = bisect_left(self.entries, wait.at)
            for held in (wait.prompt, wait.answer):
                if isinstance(held, int):
                    bulk.share(held)
        state.runs[self.new] = run
        fold.changes.append(Change("run", self.new, "added"))
        return None
