"""One owner's pass through a run: the journal, the names used so far, and the steps under way."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec.msgpack import encode

from coagent import checks, fences, telemetry
from coagent.errors import InvalidState, RunChanged, RunCompensated, Suspended, TaskCancelled
from coagent.machine.runs import Record
from coagent.machine.state import Outcome, Refusal, RunRow
from coagent.refusals import error_for
from coagent.replica.carrying import carry
from coagent.replica.replica import Fence, Replica
from coagent.runs.journal import Entry, Happening, Journal, Step, StepKind

Function = Callable[..., Any]
SETTLING = 0.001
BRANCH_PATIENCE = 2.0  # for a parallel branch to replay its next effect
CALL_PATIENCE = 60.0  # for an effect's thread, which cannot be stopped
_enclosing: ContextVar[tuple[tuple[Pass, str], ...]] = ContextVar("coagent.steps", default=())


class Pass:
    def __init__(
        self, replica: Replica, id: str, row: RunRow, journal: Journal, cancelled: str | None
    ) -> None:
        self.replica, self.id, self.journal, self.cancelled = replica, id, journal, cancelled
        self.seed, self.inherited = row.seed, row.inherited
        self.fence: Fence = ()
        self.is_open = self.suspended = False
        self.compensations = 0  # that this pass has reached
        self.undos: dict[str, tuple[Function, tuple[Any, ...]]] = {}
        self.calls: dict[asyncio.Future[Any], None] = {}  # of effects, until they have really ended
        self.waiting: dict[str, None] = {}  # questions and sleeps
        self.in_doubt: set[str] = set()  # transactions whose commit may be on its way
        self.parking, self.undoing = asyncio.Lock(), asyncio.Lock()
        self._used: set[str] = set()
        self._nested: dict[str, list[str]] = {}
        self._active: dict[str, StepKind] = {}
        self._progress = asyncio.Event()
        self._branches_waited_for = False

    # Names

    def enclosing(self) -> list[str]:
        """The steps that the caller runs inside."""
        steps = _enclosing.get()
        return [name for owner, name in steps if owner is self] if steps else []

    def check_open(self) -> None:
        if self.suspended:
            raise Suspended
        if not self.is_open:
            raise InvalidState(f"Run {self.id!r} is used inside its `with` block only.")

    def check_outside(self, what: str, *kinds: StepKind) -> None:
        """A resumed run skips what is recorded, and with it whatever was inside."""
        for name in self.enclosing():
            if self._active.get(name) in kinds:
                raise InvalidState(
                    f"{what} cannot be inside {name!r}, where no later pass finds it. Move it outside."
                )

    def begin(self, name: str, kind: StepKind) -> Step | None:
        """Take a name for this pass, and give what is recorded under it."""
        self.check_open()
        if checks.name(name, "A step's name") in self._used:
            raise InvalidState(
                f"Run {self.id!r} has used the name {name!r} already. In a loop, add the index to the name."
            )
        step = self.journal.steps.get(name)
        if step and step.outcome and step.kind != kind:
            raise RunChanged(self.id, name, f"was recorded as {step.kind!r}, and is now {kind!r}")
        self._used.add(name)
        for outer in self.enclosing():
            self._nested.setdefault(outer, []).append(name)
        return step

    def free(self, name: str) -> None:
        """It did not get to its end, so it may be called again."""
        self._used.discard(name)
        self.free_nested(name)

    def free_nested(self, name: str) -> None:
        nested = self._nested.pop(name, ())
        self._used.difference_update(n for n in nested if n not in self._active and n not in self.in_doubt)

    async def until_nested_end(self, name: str) -> None:
        """`gather` leaves a step's other branches running when one of them raises."""
        while any(nested in self._active for nested in self._nested.get(name, ())):
            self._progress.clear()
            await self._progress.wait()
        self.free_nested(name)

    # Turning back

    @property
    def must_turn_back(self) -> bool:
        if self.compensations < len(self.journal.compensations):
            return True
        return self.cancelled is not None and not self.compensations

    def turning_back(self) -> Exception:
        return RunCompensated(self.id) if self.cancelled is None else TaskCancelled(self.id, self.cancelled)

    async def refuse_to_advance(self) -> None:
        """Nothing new may build on effects that are to be undone. Other branches may have to reach theirs."""
        while not self._branches_waited_for and self.unreached():
            self._progress.clear()
            try:
                await asyncio.wait_for(self._progress.wait(), BRANCH_PATIENCE)
            except TimeoutError:
                self._branches_waited_for = True
        raise self.turning_back()

    def reached(self, name: str, undo: Function, args: tuple[Any, ...]) -> None:
        self.undos[name] = (undo, args)
        self._progress.set()

    def owed(self, everything: bool = False) -> list[str]:
        """The effects that the next compensation must undo, newest first."""
        journal, steps = self.journal, self.journal.steps
        is_replay = self.compensations < len(journal.compensations) and not everything
        before = journal.compensations[self.compensations] if is_replay else journal.length
        owed = [
            name
            for name, step in steps.items()
            if (step.undoable or name in self.undos) and not step.undone and step.outcome
            if self.inherited <= step.began_at < before
        ]
        return sorted(owed, key=lambda name: -steps[name].began_at)

    def unreached(self) -> list[str]:
        return [name for name in self.owed() if name not in self.undos]

    # Recording

    def entry(self, happening: Happening, kind: StepKind, name: str, data: bytes = b"", **more: Any) -> Entry:
        replica = self.replica
        return Entry(happening, kind, name, replica.agent, replica.clock.wall_time(), data, **more)

    def command(self, entry: Entry, settles: bool = False) -> Record:
        owes_undo = False if settles else entry.undoable or None
        return Record(self.id, carry(encode(entry)), entry.happening == "began", owes_undo)

    def tokens(self) -> Fence:
        ambient = fences.current(self.replica)
        return ambient if ambient == self.fence else tuple(dict.fromkeys((*ambient, *self.fence)))

    async def record(self, entry: Entry, settles: bool = False) -> None:
        """It outlasts an outage and a cancelled caller, so the journal and its owner never disagree."""
        is_final = entry.happening == "done" and entry.kind != "effect" and not self.enclosing()[1:]

        def remember(sent: asyncio.Future[Outcome]) -> None:
            if not (sent.cancelled() or sent.exception() or sent.result()):
                self.journal.add(entry)

        sent = self.replica.start(self.command(entry, settles), self.tokens())
        sent.add_done_callback(remember)
        try:
            outcome = await asyncio.shield(sent)
        except asyncio.CancelledError:
            if sent.cancelled():
                self.replica.check()
            raise
        if isinstance(outcome, Refusal):
            raise await error_for(self.replica, outcome)
        if is_final:
            self.journal.steps[entry.name].result = b""  # this pass cannot ask for it again

    # Work under way

    @contextmanager
    def working_on(self, name: str, kind: StepKind) -> Iterator[None]:
        outer = _enclosing.get()
        _enclosing.set((*outer, (self, name)))
        self._active[name] = kind
        try:
            with telemetry.span(f"coagent.{kind}", run_id=self.id, step_name=name):
                yield
        finally:
            _enclosing.set(outer)
            self._active.pop(name, None)
            self._progress.set()

    def is_at_work_on(self, name: str) -> bool:
        return name in self._active

    async def until_calls_end(self) -> None:
        if self.calls:
            await asyncio.wait(list(self.calls), timeout=CALL_PATIENCE)

    async def until_effects_end(self) -> None:
        while "effect" in self._active.values():
            self._progress.clear()
            await self._progress.wait()

    async def until_quiet(self) -> None:
        """Wait for the steps that run beside the caller, so that none is cut off with an unknown outcome."""
        # The steps around the caller only wait now, and must not hold up another caller like it.
        own = {name: self._active.pop(name) for name in self.enclosing() if name in self._active}
        self._progress.set()
        try:
            while True:
                await asyncio.sleep(SETTLING)  # lets a branch start its next step
                if not self._active:
                    break
                self._progress.clear()
                await self._progress.wait()
            if "effect" not in own.values():
                await self.until_calls_end()
        finally:
            self._active.update(own)
