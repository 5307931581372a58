"""One workload on a plain last-write-wins store and on coagent, with no faults at all.

Each agent reads, thinks and writes. The plain store has a key for each thing, and answers at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from coagent import Workspace
from coagent_simulations.virtual import world
from coagent_simulations.virtual.world import Life, Scenario

Think = Callable[[], Awaitable[None]]


class Desk(Protocol):
    async def note(self, text: str, think: Think) -> None: ...

    async def spend(self, think: Think) -> None: ...

    async def judge(self, verdict: str, think: Think) -> list[str]:
        """Gives the verdicts that the writer had read."""

    async def read(self) -> tuple[list[str], int, list[str]]:
        """The notes, the total spent, and the verdicts that stand."""


class PlainDesk:
    def __init__(self, store: dict[str, Any]) -> None:
        self._store = store

    async def _change(self, key: str, empty: Any, change: Callable[[Any], Any], think: Think) -> Any:
        value = self._store.get(key, empty)
        await think()
        self._store[key] = change(value)
        return value

    async def note(self, text: str, think: Think) -> None:
        await self._change("notes", [], lambda notes: [*notes, text], think)

    async def spend(self, think: Think) -> None:
        await self._change("spent", 0, lambda total: total + 1, think)

    async def judge(self, verdict: str, think: Think) -> list[str]:
        return list(await self._change("verdict", [], lambda _: [verdict], think))

    async def read(self) -> tuple[list[str], int, list[str]]:
        return self._store["notes"], self._store["spent"], self._store["verdict"]


class CoagentDesk:
    def __init__(self, ws: Workspace) -> None:
        self._ws = ws

    async def note(self, text: str, think: Think) -> None:
        case = await self._ws.case("ticket")
        await think()
        case.note(text)

    async def spend(self, think: Think) -> None:
        async def add_one(total: int) -> int:
            await think()
            return total + 1

        await self._ws.records.update("spent", add_one, default=0)

    async def judge(self, verdict: str, think: Think) -> list[str]:
        case = await self._ws.case("ticket")
        seen = [fact.value for fact in case.values("verdict")]
        await think()
        case.set("verdict", verdict)
        return seen

    async def read(self) -> tuple[list[str], int, list[str]]:
        case, spent = await self._ws.case("ticket"), await self._ws.records.get("spent")
        verdicts = [fact.value for fact in case.values("verdict")]
        return [note.text for note in case.notes()], spent.value if spent else 0, verdicts


@dataclass
class Losses:
    written: int  # of each kind
    notes: list[str] = field(default_factory=list)
    increments: int = 0
    verdicts: list[str] = field(default_factory=list)  # gone, though nobody had read them


def _measure(desk_of: Callable[[Workspace], Desk], agents: int, rounds: int, seed: int) -> Losses:
    labels = {f"agent-{a}": [f"agent-{a}:{r}" for r in range(1, rounds + 1)] for a in range(1, agents + 1)}
    losses, seen = Losses(agents * rounds), set[str]()

    async def work(life: Life) -> None:
        async def think() -> None:
            await asyncio.sleep(life.random.uniform(0.2, 2))

        desk = desk_of(life.ws)
        for label in labels[life.ws.agent]:
            await desk.note(label, think)
            await desk.spend(think)
            seen.update(await desk.judge(label, think))

    async def audit(life: Life) -> None:
        notes, spent, verdicts = await desk_of(life.ws).read()
        written, kept = [label for own in labels.values() for label in own], set(notes)
        seen.update(verdicts)
        losses.notes = [label for label in written if label not in kept]
        losses.increments = len(written) - spent
        losses.verdicts = [label for label in written if label not in seen]

    scenario = Scenario(
        agents=dict.fromkeys(labels, work), audit=audit, storm=0, within=60 * losses.written + 60,
        lease=30, timeout=600, blow_rates=(1, 1),
    )  # fmt: skip
    for event in world.run(scenario, seed).find("violation"):
        raise RuntimeError(f"The comparison did not finish: {event.data['message']}")
    return losses


def compare(agents: int, rounds: int, seed: int) -> dict[str, Losses]:
    store: dict[str, Any] = {}
    return {
        "last write wins": _measure(lambda ws: PlainDesk(store), agents, rounds, seed),
        "coagent": _measure(CoagentDesk, agents, rounds, seed),
    }
