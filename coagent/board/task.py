"""A task as users see it: a copy taken at one instant."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from coagent import values
from coagent.documents import Case, InitialFact
from coagent.machine.bulk import Held
from coagent.machine.documents import document_name
from coagent.machine.state import Ending, State, Status, TaskRow
from coagent.machine.tasks import place_in_line
from coagent.replica.clock import as_datetime
from coagent.replica.replica import Replica


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that has ended. `lost` means that its worker stopped renewing the claim."""

    agent: str
    started: datetime
    ended: datetime
    outcome: Ending
    error: str | None


class _Standing(Struct, gc=False):
    """What a task's row does not say by itself."""

    holder: str | None = None
    expires: float | None = None
    ready_at: float | None = None
    blockers: tuple[tuple[str, str], ...] = ()  # each with how it blocks
    parked: tuple[str, ...] = ()


_PLAIN = _Standing()


def _from_row(name: str) -> Any:
    return property(lambda task: getattr(task._row, name))


class Task:
    __slots__ = ("_children", "_decoded", "_row", "_standing")

    id: str = _from_row("id")
    title: str = _from_row("title")
    status: Status = _from_row("status")
    author: str = _from_row("author")
    priority: int = _from_row("priority")
    max_attempts: int = _from_row("max_attempts")
    timeout: float | None = _from_row("timeout")
    parent: str | None = _from_row("parent")
    serial: str | None = _from_row("serial")
    error: str | None = _from_row("error")  # of the last attempt, or why it was cancelled

    def __init__(self, replica: Replica, row: TaskRow) -> None:
        self._row = replace(row)
        self._children = tuple(row.children) if row.children else ()
        self._standing = _standing(replica, row) if row.token or row.status == "blocked" else _PLAIN
        self._decoded: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Task(id={self.id!r}, title={self.title!r}, status={self.status!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self._row == other._row

    def __hash__(self) -> int:
        return hash(self.id)

    def _value(self, name: str) -> Any:
        decoded = self._decoded = self._decoded or {}
        if name not in decoded:
            decoded[name] = _decode(getattr(self._row, name), None)
        return decoded[name]

    @property
    def payload(self) -> Any:
        return self._value("payload")

    @property
    def result(self) -> Any:
        """None until it is done."""
        return self._value("result")

    def payload_as(self, type: Any) -> Any:
        return _decode(self._row.payload, type)

    def result_as(self, type: Any) -> Any:
        return _decode(self._row.result, type)

    @property
    def time(self) -> datetime:
        """When it was added."""
        return as_datetime(self._row.time)

    @property
    def after(self) -> list[str]:
        return list(self._row.after)

    @property
    def needs(self) -> list[str]:
        return list(self._row.needs)

    @property
    def children(self) -> list[str]:
        return list(self._children)

    @property
    def attempts(self) -> list[Attempt]:
        return [
            Attempt(a.agent, as_datetime(a.started), as_datetime(a.ended), a.outcome, a.error)
            for a in self._row.attempts
        ]

    @property
    def cancelling(self) -> bool:
        """It was cancelled, and runs once more to undo its effects."""
        return self._row.cancelling is not None

    @property
    def holder(self) -> str | None:
        return self._standing.holder

    @property
    def expires(self) -> datetime | None:
        """When its claim becomes overdue, unless it is renewed."""
        return None if (time := self._standing.expires) is None else as_datetime(time)

    @property
    def ready_at(self) -> datetime | None:
        """When its delay or backoff is over."""
        return None if (time := self._standing.ready_at) is None else as_datetime(time)

    @property
    def blocked_by(self) -> list[str]:
        """The ids of the tasks that it waits for."""
        return list(dict.fromkeys(id for id, _ in self._standing.blockers))

    @property
    def why(self) -> str | None:
        """Why it is blocked, in words."""
        reasons = [how.format(repr(id)) for id, how in self._standing.blockers]
        if self._row.parked:
            reasons.append(" or ".join(self._standing.parked))
        if self.ready_at:
            reasons.append(f"is delayed until {self.ready_at:%Y-%m-%d %H:%M:%S %Z}")
        return "; ".join(reasons) or None


def _decode(data: Held | None, type: Any) -> Any:
    assert not isinstance(data, int)
    return None if data is None else values.decode(data, type)


def _standing(replica: Replica, row: TaskRow) -> _Standing:
    state, board = replica.state, replica.state.board
    if row.token:
        lease = state.leases.rows[row.token]
        return _Standing(lease.agent, replica.clock.wall_time(lease.expires))
    waited_for = [*(row.after if row.unmet else ()), *(row.awaits or ())]
    statuses = [(id, board.tasks[id].status if id in board.tasks else "unsent") for id in waited_for]
    blockers = [(id, f"waits for {{}} ({status})") for id, status in statuses if status != "done"]
    if row.serial is not None and (line := board.lines.get(row.serial)):
        place = place_in_line(board, row)
        if ahead := line.ids[place - 1] if place else line.running:
            blockers.append((ahead, "is behind {} in its serial line"))
    ready_at = None if row.not_before is None else replica.clock.wall_time(row.not_before)
    waits = (state.runs[row.id].waits or {}) if row.parked else {}
    parked = (
        f"waits for {'the end of sleep' if waits[n].prompt is None else 'an answer to'} {n!r}"
        for n in row.parked
    )
    return _Standing(ready_at=ready_at, blockers=tuple(blockers), parked=tuple(parked))


async def read_tasks(replica: Replica, choose: Callable[[State], Iterable[TaskRow]]) -> list[Task]:
    """The rows that `choose` picks at one instant, with their values and their cards' titles."""

    def select(state: State) -> tuple[tuple[list[Task], list[tuple[TaskRow, str]]], list[Held]]:
        tasks = [Task(replica, row) for row in choose(state)]
        away = [(task._row, "payload") for task in tasks if isinstance(task._row.payload, int)]
        away += [(task._row, "result") for task in tasks if isinstance(task._row.result, int)]
        return (tasks, away), [getattr(row, name) for row, name in away]

    (tasks, away), found = await replica.reads.read(select)
    for (row, name), data in zip(away, found, strict=True):
        setattr(row, name, data)
    if replica.state.documents or replica.outbox.unsent:  # spares a look for each task
        for row in (task._row for task in tasks):
            if has_card(replica, row.id):
                # When editors disagree the newest shows here, and the card shows them all.
                titles = (await open_card(replica, row)).peek("title")
                row.title = str(titles[-1].value) if titles else row.title
    return tasks


def has_card(replica: Replica, id: str) -> bool:
    if not (replica.state.documents or replica.outbox.unsent):
        return False
    name = document_name("card", id)
    return name in replica.state.documents or replica.shelf.is_open(name)


async def open_card(replica: Replica, row: TaskRow) -> Case:
    initial = {"title": InitialFact(row.title, row.author, row.time)}
    return Case(await replica.shelf.open(document_name("card", row.id), row.id, initial))
