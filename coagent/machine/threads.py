"""Threads. A summary stands for the messages before some index, and replaces none of them."""

from coagent.machine import series
from coagent.machine.bulk import Value
from coagent.machine.command import Change, Command, Fold, check_room
from coagent.machine.state import Outcome, Refusal, State, ThreadRow

APPLIED = 1


def length(state: State, name: str) -> int:
    return series.length(state.threads[name].messages) if name in state.threads else 0


def remove(fold: Fold, name: str) -> None:
    row = fold.state.threads.pop(name)
    series.truncate(row.messages, fold.state.bulk, 0)
    fold.state.bulk.drop(row.summary)
    fold.changes.append(Change("thread", name, "deleted"))


class Append(Command):
    """Gives the thread's length after these messages."""

    name: str
    messages: list[Value]
    once: str | None = None
    expect: int | None = None

    def _earlier(self, state: State) -> int | None:
        row = state.threads.get(self.name)
        return row.keys.get(self.once) if row and row.keys and self.once is not None else None

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        state = fold.state
        if self.expect not in (None, now := length(state, self.name)) and self._earlier(state) is None:
            return Refusal("length", self.name, token=now)
        return None if self.name in state.threads else check_room("thread", len(state.threads) + 1)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        if (earlier := self._earlier(state)) is not None:
            return earlier
        row = state.threads.get(self.name)
        if row is None:
            row = state.threads[self.name] = ThreadRow(bytearray(), fold.next_number())
        for message in self.messages:
            series.append(row.messages, state.bulk, message)
        if self.once is not None:
            row.keys = row.keys or {}
            row.keys[self.once] = series.length(row.messages)
        fold.changes.append(Change("thread", self.name, "appended"))
        return series.length(row.messages)


class Summarize(Command):
    """Gives `APPLIED`, unless its messages have changed or a summary covers as many already."""

    name: str
    generation: int
    covers: int
    summary: Value

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        row, bulk = fold.state.threads.get(self.name), fold.state.bulk
        if (
            row is None
            or row.generation != self.generation
            or not row.covered < self.covers <= series.length(row.messages)
        ):
            return None
        bulk.drop(row.summary)
        row.summary, row.covered = bulk.keep(self.summary), self.covers
        fold.changes.append(Change("thread", self.name, "summarized"))
        return APPLIED


class Truncate(Command):
    """Gives `APPLIED`, unless the thread is no longer as its author saw it."""

    name: str
    keep: int
    seen: tuple[int, int] | None = None  # generation and length

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        row, bulk = fold.state.threads.get(self.name), fold.state.bulk
        if row is None or self.seen not in (None, (row.generation, series.length(row.messages))):
            return None
        series.truncate(row.messages, bulk, self.keep)
        row.generation = fold.next_number()
        while row.keys and next(reversed(row.keys.values())) > self.keep:
            row.keys.popitem()
        if row.covered > self.keep:
            bulk.drop(row.summary)
            row.summary, row.covered = None, 0
        fold.changes.append(Change("thread", self.name, "truncated"))
        return APPLIED
