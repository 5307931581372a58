"""One owner's pass through a run: the journal, the names used so far, and the steps under way."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec.msgpack import encode

from coagent import checks, fences
from coagent.decisions import decide
from coagent.errors import InvalidState, RunChanged, RunCompensated, Suspended, TaskCancelled
from coagent.machine.runs import Record
from coagent.machine.state import RunRow
from coagent.replica.blobs import carry
from coagent.replica.replica import Fence, Replica
from coagent.runs.journal import Entry, Happening, Journal, Step, StepKind

_enclosing: ContextVar[tuple[tuple[Pass, str], ...]] = ContextVar("coagent.steps", default=())
SETTLING = 0.001


class Pass:
    def __init__(
        self, replica: Replica, id: str, row: RunRow, journal: Journal, cancelled: str | None
    ) -> None:
        self.replica, self.id, self.journal, self.cancelled = replica, id, journal, cancelled
        self.seed, self.inherited = row.seed, row.inherited
        self.fence: Fence = ()
        self.compensations = 0  # that this pass has reached
        self.suspended = False
        self._used: set[str] = set()
        self._active: dict[str, None] = {}
        self._finished = asyncio.Event()

    def begin(self, name: str, kind: StepKind) -> Step | None:
        """Take a name for this pass, and give what earlier passes recorded under it."""
        if self.suspended:
            raise Suspended
        if not self.fence:
            raise InvalidState(f"Run {self.id!r} is used inside its `with` block only.")
        if checks.name(name, "A step's name") in self._used:
            raise InvalidState(
                f"Run {self.id!r} has used the name {name!r} already. In a loop, add the index to the name."
            )
        step = self.journal.steps.get(name)
        if step and step.outcome and step.kind != kind:
            raise RunChanged(self.id, name, f"was recorded as {step.kind!r}, and is now {kind!r}")
        self._used.add(name)
        return step

    def free(self, name: str) -> None:
        """Nothing came of it, so the name may be tried again."""
        self._used.discard(name)

    @property
    def must_turn_back(self) -> bool:
        if self.compensations < len(self.journal.compensations):
            return True
        return self.cancelled is not None and not self.compensations

    def check_may_advance(self, name: str | None = None) -> None:
        """Nothing new may build on effects that are to be undone, or have been."""
        if self.must_turn_back:
            self.free(name or "")
            raise self.turning_back()

    def turning_back(self) -> Exception:
        return RunCompensated(self.id) if self.cancelled is None else TaskCancelled(self.id, self.cancelled)

    def entry(
        self,
        happening: Happening,
        kind: StepKind,
        name: str,
        data: bytes = b"",
        error: str | None = None,
        undoable: bool = False,
    ) -> Entry:
        replica = self.replica
        time = replica.wall_time(replica.log_time())
        return Entry(happening, kind, name, replica.agent, time, data, error, undoable)

    def command(self, entry: Entry) -> Record:
        return Record(self.id, carry(encode(entry)), entry.happening == "began")

    def tokens(self) -> Fence:
        ambient = fences.current(self.replica)
        return ambient if ambient == self.fence else tuple(dict.fromkeys((*ambient, *self.fence)))

    async def record(self, entry: Entry) -> None:
        """Outlasts an outage, so the journal and its owner never disagree."""
        await decide(self.replica, self.command(entry), self.tokens(), patient=True)
        self.remember(entry)

    def remember(self, entry: Entry) -> None:
        if entry.happening == "done" and entry.kind != "effect":
            entry.data = b""  # this pass will not ask for it again
        self.journal.add(entry)

    @contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        outer = _enclosing.get()
        _enclosing.set((*outer, (self, name)))
        self._active[name] = None
        try:
            yield
        finally:
            _enclosing.set(outer)
            self._active.pop(name, None)
            self._finished.set()

    def is_at_work_on(self, name: str) -> bool:
        return name in self._active

    async def until_quiet(self) -> None:
        """Wait for the steps that run beside the caller, so that none is cut off with an unknown outcome."""
        # The steps around the caller only wait now, and must not hold up another caller like it.
        own = [name for owner, name in _enclosing.get() if owner is self and name in self._active]
        for name in own:
            del self._active[name]
        self._finished.set()
        try:
            while True:
                await asyncio.sleep(SETTLING)  # lets a branch start its next step
                if not self._active:
                    return
                self._finished.clear()
                await self._finished.wait()
        finally:
            self._active.update(dict.fromkeys(own))
