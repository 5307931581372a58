"""What every part of the workload is written in."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any, TypeVar

from coagent import Indeterminate, Unavailable, Workspace
from coagent.replica.carrying import INLINE_BYTES
from coagent_simulations import linearizability
from coagent_simulations.history import Journal, Operation, Violation
from coagent_simulations.linearizability import Call

T = TypeVar("T")
OUT_OF_REACH = (Unavailable, Indeterminate)
SERIALIZABLE = "decided operations are strictly serializable"


@dataclass(frozen=True, kw_only=True)
class Plan:
    agents: Sequence[str]
    weights: Mapping[str, float]  # by action
    pace: float  # mean seconds between one agent's actions
    ttl: float
    large: float  # the share of values that go to blobs
    round: float  # seconds after which agents turn to new objects, which keeps each search small
    outbox_within: float  # seconds that a process must run for a write to outlive its crash


class Actor:
    def __init__(self, ws: Workspace, journal: Journal, random: Random, plan: Plan) -> None:
        self.ws, self.journal, self.random, self.plan = ws, journal, random, plan
        self.call = journal.call
        self._numbers = count(1)

    def label(self) -> str:
        """Never the same twice, so that whatever is read names the call that wrote it."""
        return f"{self.journal.process}:{next(self._numbers)}"

    def current(self, kind: str) -> str:
        return f"{kind}-{int(self.journal.clock() // self.plan.round)}"

    def pad(self, label: str) -> str:
        return _padded(label) if self.random.random() < self.plan.large else label

    def unpad(self, value: str) -> str:
        label = value.partition(" ")[0]
        if value != label and value != _padded(label):
            self.journal.violation("values come back whole", f"The value {label} was changed.")
        return label

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    async def think(self, paces: float = 1) -> None:
        await asyncio.sleep(paces * self.plan.pace * self.random.expovariate(1))

    async def insist(self, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await work()
            except OUT_OF_REACH:
                await self.think()


def _padded(label: str) -> str:
    return f"{label} " * (INLINE_BYTES // len(label) + 1)


def as_call(operation: Operation, step: Callable[[Any], Hashable], reads_only: bool = False) -> Call:
    return Call(operation.start, operation.end, step, reads_only, operation)


def judge(objects: Mapping[str, Sequence[Call]], initial: Hashable) -> Iterator[Violation]:
    for name, calls in objects.items():
        answer, culprit = linearizability.check([calls], initial)
        if culprit:
            call: Operation = culprit.source
            yield call.breaks(
                SERIALIZABLE,
                f"No order of the calls on {name} explains {call.process}'s {call.name} {call.arguments}, "
                f"which gave {call.result}.",
            )
        elif answer == "unknown":
            yield Violation(
                "the history can be judged", f"The search for an order on {name} ran out of steps."
            )
