"""What every rule is written in: a command, and the effects of applying one entry."""

from heapq import heappush
from typing import Literal

from msgspec import Struct, field

from coagent import limits
from coagent.machine.state import Outcome, Refusal, State, TimerKind

Kind = Literal["task", "record", "lease", "case", "card", "artifact", "thread", "run", "workspace"]


class Change(Struct, gc=False):
    kind: Kind
    name: str
    action: str
    author: str | None = None  # where that is not the entry's writer


class Fold(Struct, gc=False):
    """One entry being applied: who wrote it, and what came of it."""

    state: State
    writer: int = 0
    agent: str = ""
    time: float = 0.0
    timed: int = 0  # how many of the changes came from timers, not from the writer
    outcomes: list[Outcome] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    updates: list[tuple[str, bytes | None]] = field(default_factory=list)  # by document; None deletes it
    ended: list[int] = field(default_factory=list)  # tickets
    challenged: list[int] = field(default_factory=list)
    granted: list[int] = field(default_factory=list)  # after waiting
    restored: bool = False
    leaving: bool = False

    def next_number(self) -> int:
        number = self.state.counter = self.state.counter + 1
        return number

    def set_timer(self, delay: float, kind: TimerKind, name: str) -> float:
        due = self.state.now + delay
        heappush(self.state.timers, (due, kind, name))
        return due


class Command(Struct, array_like=True, omit_defaults=True, gc=False, tag=True):
    """`check` changes nothing and `apply` cannot refuse, so a command applies whole or not at all."""

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        raise NotImplementedError


def check_room(kind: str, count: int) -> Refusal | None:
    """`count` is how many objects of the kind there would be."""
    return Refusal("limit", kind) if count > limits.OBJECTS else None
