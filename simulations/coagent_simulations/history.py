"""What callers saw, and what was done to them. The checkers judge nothing else."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, NamedTuple

from coagent import CoagentError, Indeterminate, Unavailable

# "refused" is an answer from the log, "failed" a promise that nothing happened.
Outcome = Literal["ok", "refused", "failed", "unknown"]
Kind = Literal["call", Outcome, "change", "fault", "note", "reached", "state", "violation"]


class Event(NamedTuple):
    time: float
    process: str  # "ann.2" is the second life of agent "ann"
    kind: Kind
    name: str
    data: dict[str, Any]  # only what JSON holds
    call: int = 0  # joins a call to its outcome, within one process

    def details(self) -> str:
        return " ".join(f"{key}={json.dumps(value)}" for key, value in self.data.items())

    def __str__(self) -> str:
        return f"{self.time:11.6f} {self.process:<10} {self.kind:<9} {self.name} {self.details()}".rstrip()


class Violation(NamedTuple):
    rule: str
    message: str
    time: float | None = None
    process: str | None = None

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


class Journal:
    """One process's pen."""

    def __init__(self, process: str, clock: Callable[[], float], write: Callable[[Event], None]) -> None:
        self.process, self.clock, self._write = process, clock, write
        self._calls = 0

    def record(self, kind: Kind, name: str, /, **data: Any) -> None:
        self._write(Event(self.clock(), self.process, kind, name, data))

    def violation(self, rule: str, message: str) -> None:
        self.record("violation", rule, message=message)

    @contextmanager
    def call(self, name: str, /, **arguments: Any) -> Iterator[dict[str, Any]]:
        """Around one call on a workspace. Put what it returned in the dict."""
        self._calls = number = self._calls + 1
        self._write(Event(self.clock(), self.process, "call", name, arguments, number))
        result: dict[str, Any] = {}
        outcome: Outcome = "ok"
        try:
            yield result
        except BaseException as error:
            outcome, result["error"] = _outcome(error), type(error).__name__
            raise
        finally:
            self._write(Event(self.clock(), self.process, outcome, name, result, number))


def _outcome(error: BaseException) -> Outcome:
    if isinstance(error, Unavailable):
        return "failed"
    return (
        "refused" if isinstance(error, CoagentError) and not isinstance(error, Indeterminate) else "unknown"
    )


@dataclass(slots=True)
class Operation:
    """A call with its outcome. `start` and `end` are places in the history, so they never tie."""

    process: str
    name: str
    arguments: dict[str, Any]
    result: dict[str, Any]
    start: int
    time: float
    end: float = inf
    end_time: float | None = None
    outcome: Outcome = "unknown"

    @property
    def may_have_happened(self) -> bool:
        return self.outcome in ("ok", "unknown")

    def breaks(self, rule: str, message: str) -> Violation:
        return Violation(rule, message, self.time, self.process)


class History:
    def __init__(self, events: Iterable[Event]) -> None:
        self.events = list(events)
        calls: dict[tuple[str, int], Operation] = {}
        for place, (time, process, kind, name, data, call) in enumerate(self.events):
            if kind == "call":
                calls[process, call] = Operation(process, name, data, {}, place, time)
            elif kind in ("ok", "refused", "failed", "unknown"):
                operation = calls[process, call]
                operation.outcome, operation.result, operation.end_time = kind, data, time
                operation.end = inf if kind == "unknown" else place
        self.operations = list(calls.values())

    def calls(self, *names: str) -> list[Operation]:
        return [operation for operation in self.operations if operation.name in names]

    def succeeded(self, *names: str) -> list[Operation]:
        return [operation for operation in self.calls(*names) if operation.outcome == "ok"]

    def find(self, kind: Kind, *names: str) -> list[Event]:
        return [event for event in self.events if event.kind == kind and (not names or event.name in names)]

    def last_result(self, name: str) -> dict[str, Any]:
        return self.succeeded(name)[-1].result


@dataclass(frozen=True)
class Result:
    history: History
    violations: list[Violation]

    def reached(self) -> Counter[str]:
        """How often each fault struck, and each rare branch ran."""
        kinds = {"fault": "fault: ", "reached": "", "unknown": "outcome: ", "failed": "outcome: "}
        return Counter(
            kinds[event.kind] + (event.data["error"] if event.call else event.name)
            for event in self.history.events
            if event.kind in kinds
        )
