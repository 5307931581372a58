"""Everything that coagent raises. Each error carries the ids involved and says what to do."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coagent.documents import Fact
    from coagent.records import Record


class CoagentError(Exception):
    """The base of all of these but `Suspended`."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than the message, which would break a trip between processes.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class InvalidValue(CoagentError, ValueError):
    """A value or argument cannot be stored or read as asked."""


class LimitExceeded(CoagentError):
    """Input is past one of the stated limits."""


class InvalidState(CoagentError):
    """The call makes no sense for the object as it is now."""


class NotFound(CoagentError, LookupError):
    """There is no such object."""

    def __init__(self, kind: str, name: str | int, advice: str = "Check the name and the workspace.") -> None:
        super().__init__(f"There is no {kind} {name!r}. {advice}")
        self.kind, self.name = kind, name


class Unavailable(CoagentError):
    """The log is out of reach or refuses us. Nothing was written."""


class Refused(Unavailable):
    """The store has said no, as to a wrong password. Nothing was written, and waiting will not help."""


class StoreFull(Unavailable):
    """The disk or stream has no room. Nothing was written."""


class Indeterminate(CoagentError):
    """No answer came in time. The write may have happened, or may still happen."""


class WaitTimeout(CoagentError, TimeoutError):
    """What the caller waited for did not happen in time."""


class HistoryChanged(CoagentError):
    """The log was replaced, rolled back or repaired under this connection."""


class UpgradeRequired(CoagentError):
    """Newer code wrote this workspace or value."""


class Damaged(CoagentError):
    """An entry or blob fails its checksum, or cannot be applied."""

    def __init__(
        self, problem: str, *, position: int | None = None, blob: str | None = None, file: str | None = None
    ) -> None:
        what = f"The log entry at position {position}" if blob is None else f"Blob {blob}"
        if file is None:
            super().__init__(f"{what} {problem}. Restore a copy, or run `coagent repair`.")
        else:
            super().__init__(f"The outbox {file} {problem}. Move it away to go on without its edits.")
        self.position, self.blob = position, blob


class EventsMissed(CoagentError):
    """The log has been trimmed past a watcher's cursor."""

    def __init__(self, cursor: int) -> None:
        super().__init__(
            f"The log no longer holds the changes after cursor {cursor}. "
            "Take ws.cursor, read the current state, and watch from that cursor."
        )
        self.cursor = cursor


class Conflicted(CoagentError):
    """Writers disagree on a fact."""

    def __init__(self, case: str, field: str, values: Sequence[Fact]) -> None:
        authors = ", ".join(repr(fact.author) for fact in values)
        super().__init__(
            f"{field!r} in {case!r} has {len(values)} values, from {authors}. "
            "A set() replaces only what its own ws.case() handle has read or written. "
            "Read them with values(), then set() or resolve() the right one."
        )
        self.case, self.field, self.values = case, field, list(values)


class StaleRead(CoagentError):
    """A text has changed since this handle read it."""

    def __init__(self, case: str, text: str) -> None:
        super().__init__(
            f"Another writer changed text {text!r} in {case!r} since this handle read it, "
            "so positions may have moved. Read it again, or use append() or replace()."
        )
        self.case, self.text = case, text


class VersionConflict(CoagentError):
    """A record is not at the version that the write names."""

    def __init__(self, key: str, current: Record | None) -> None:
        now = "does not exist" if current is None else f"exists, at version {current.version}"
        super().__init__(
            f"Record {key!r} {now}, which is not what this write expected. "
            "Without version= a put only creates. Read it and pass its version, or use records.update()."
        )
        self.key, self.current = key, current


class BudgetExceeded(CoagentError):
    """An increment would pass its maximum."""

    def __init__(self, key: str, total: Any, amount: Any, maximum: Any) -> None:
        super().__init__(
            f"Adding {amount} to {key!r} ({total}) would pass the maximum of {maximum}. Nothing was added."
        )
        self.key, self.total, self.amount, self.maximum = key, total, amount, maximum


class LeaseHeld(CoagentError):
    """Someone else holds the name, task or run."""

    def __init__(self, name: str, holder: str, expires: datetime) -> None:
        super().__init__(
            f"{name!r} is held by {holder!r} until {expires:%Y-%m-%d %H:%M:%S %Z}, or longer if renewed. "
            "Wait for it, or do other work."
        )
        self.name, self.holder, self.expires = name, holder, expires


class LeaseLost(CoagentError):
    """The lease, claim or run that fences this write has ended."""

    def __init__(self, token: int, what: str = "lease or claim", why: str = "") -> None:
        super().__init__(
            f"The {what} with token {token} has ended{why}, and another agent may hold it now. "
            "Stop this work, or acquire it again and read the state anew."
        )
        self.token = token


class DependencyCycle(CoagentError):
    """Tasks or leases would wait for each other for ever."""

    def __init__(self, cycle: Sequence[str]) -> None:
        path = " -> ".join(map(repr, cycle))
        super().__init__(f"Each of these would wait for the next, for ever: {path}. Drop one of the waits.")
        self.cycle = list(cycle)


class TaskFailed(CoagentError):
    """The awaited task has failed or was cancelled."""

    def __init__(self, id: str, status: str, error: str | None) -> None:
        what = "was cancelled" if status == "cancelled" else "failed"
        super().__init__(f"Task {id!r} {what}{f': {error}' if error else ''}. board.retry() runs it again.")
        self.id, self.status, self.error = id, status, error


class TaskCancelled(CoagentError):
    """The run's task was cancelled, and its effects are to be undone."""

    def __init__(self, id: str, why: str) -> None:
        super().__init__(
            f"Task {id!r} is being cancelled ({why}). Let this pass, and its effects are undone."
        )
        self.id, self.why = id, why


class ThreadChanged(CoagentError):
    """A thread does not have the expected length."""

    def __init__(self, name: str, length: int) -> None:
        super().__init__(f"Thread {name!r} has {length} messages now. Read the new ones, and append again.")
        self.name, self.length = name, length


class RunChanged(CoagentError):
    """A step, effect or question differs from what was recorded under its name."""

    def __init__(self, run: str, name: str, how: str) -> None:
        super().__init__(
            f"Step {name!r} of run {run!r} {how}. Take what varies from a recorded step, "
            "give this one a new name, or fork the run before it."
        )
        self.run, self.name = run, name


class OutcomeUnknown(CoagentError):
    """An effect began, and nobody recorded how it ended."""

    def __init__(self, run: str, name: str) -> None:
        super().__init__(
            f"Effect {name!r} of run {run!r} began, and its outcome was never recorded. Find out whether it "
            "happened, then call runs.resolve() with result= or retry=True."
        )
        self.run, self.name = run, name


class EffectFailed(CoagentError):
    """An effect raised, now or on an earlier pass."""

    def __init__(self, run: str, name: str, error: str) -> None:
        super().__init__(
            f"Effect {name!r} of run {run!r} failed: {error}. Only runs.resolve() lets it try again."
        )
        self.run, self.name, self.error = run, name, error


class UndoFailed(CoagentError):
    """A compensation could not undo every effect."""

    def __init__(self, run: str, errors: dict[str, str]) -> None:
        listed = "; ".join(f"{name!r}: {error}" for name, error in errors.items())
        super().__init__(f"Run {run!r} could not undo {listed}. Enter the run again to try once more.")
        self.run, self.errors = run, errors


class RunCompensated(CoagentError):
    """The run has begun to undo its effects."""

    def __init__(self, run: str) -> None:
        super().__init__(
            f"Run {run!r} has begun to undo its effects, and cannot go on. Start a new run, or fork it."
        )
        self.run = run


class QuestionExpired(WaitTimeout):
    """A question got no answer in time."""

    def __init__(self, run: str, name: str) -> None:
        super().__init__(f"Nobody answered question {name!r} of run {run!r} in time. Ask under a new name.")
        self.run, self.name = run, name


class Suspended(BaseException):
    """The claim was given up for a long wait. Let it pass: a worker enters the handler again later."""
