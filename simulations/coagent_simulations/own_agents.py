"""The simulator, pointed at a user's own agents."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import isawaitable
from pathlib import Path

from coagent import InvalidValue, Workspace, checks
from coagent_simulations import probe, timeline
from coagent_simulations.history import Event, Result, Violation
from coagent_simulations.virtual import world
from coagent_simulations.virtual.process import Process
from coagent_simulations.virtual.world import Life, Program, Scenario

Agent = Callable[[Workspace], Awaitable[object]]
SEEDS = 100
RESERVED = ("store", "setup", "audit")


@dataclass(frozen=True)
class Report:
    seeds: range
    reached: Counter[str]  # how often each fault struck, and each rare branch ran


class SimulationFailed(AssertionError):
    def __init__(self, seed: int, result: Result, page: Path) -> None:
        self.seed, self.timeline = seed, page
        self.violation: Violation = result.violations[0]
        self.events: list[Event] = result.history.events
        super().__init__(
            f'Seed {seed} broke "{self.violation.rule}": {self.violation.message}\n\n'
            f"Repeat it with simulate(..., seed={seed}). Timeline: {page}"
        )


def simulate(
    agents: Sequence[Agent] | Mapping[str, Agent],
    invariant: Callable[[Workspace], object] | None = None,
    *,
    setup: Callable[[Workspace], object] | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    lease: float = 30,
    storm: float = 600,
    within: float = 3600,
    timelines: str | os.PathLike[str] = timeline.FOLDER,
) -> Report:
    """Run each `agent(ws)` as a process of its own, through crashes, pauses and network faults.

    Each seed starts from an empty workspace and `setup(ws)`. A crashed agent is called again. Faults stop
    after `storm` simulated seconds, and all agents must return `within` more. Then `invariant(ws)` must
    neither raise nor return False. `lease` is the agents' ttl: faults last up to four times as long.

    Runs 100 seeds, or just `seed`, or `seeds` of them from `seed`. Raises `SimulationFailed` at the first
    that fails.
    """
    __tracebackhide__ = True
    scenario = Scenario(
        agents={name: _agent(agent) for name, agent in _named(agents).items()},
        setup=_hook(setup) if setup else None,
        audit=_hook(invariant, must_hold=True) if invariant else None,
        storm=checks.duration(storm, "storm", zero=True),
        within=checks.duration(within, "within"),
        lease=checks.duration(lease, "lease"),
        timeout=30,
        blow_rates=(0.01, 0.4),
        narrated=True,
    )
    report = Report(seed_range(seed, seeds), Counter())
    for number in report.seeds:
        history = world.run(scenario, number)
        result = Result(history, list(probe.check(history)))
        if result.violations:
            page = Path(timelines, f"agents-seed-{number}.html")
            timeline.write(page, result, f"Seed {number}", f"simulate(..., seed={number})")
            raise SimulationFailed(number, result, page)
        report.reached.update(result.reached())
    return report


def note(text: str) -> None:
    """Put a line on the calling agent's timeline. Outside a simulation it does nothing."""
    if isinstance(process := asyncio._get_running_loop(), Process):
        process.journal.record("change", str(text))


def seed_range(seed: int | None, seeds: int | None) -> range:
    first = 0 if seed is None else checks.integer(seed, "seed", minimum=0)
    if seeds is None:
        seeds = SEEDS if seed is None else 1
    return range(first, first + checks.integer(seeds, "seeds", minimum=1))


def _named(agents: Sequence[Agent] | Mapping[str, Agent]) -> Mapping[str, Agent]:
    if isinstance(agents, Sequence):
        agents = {f"{getattr(each, '__name__', 'agent')}-{n}": each for n, each in enumerate(agents, 1)}
    if not (isinstance(agents, Mapping) and agents and all(map(callable, agents.values()))):
        raise InvalidValue(
            "agents must be a list, or a dict by name, of async functions that take a workspace."
        )
    for name in agents:
        if checks.name(name, "An agent's name") in RESERVED:
            raise InvalidValue(f"The simulator uses the name {name!r} itself. Give that agent another.")
    return agents


def _agent(agent: Agent) -> Program:
    async def program(life: Life) -> None:
        if not isawaitable(work := agent(life.ws)):
            raise InvalidValue(f"Agent {life.ws.agent!r} must be an async function.")
        await work

    return program


def _hook(hook: Callable[[Workspace], object], must_hold: bool = False) -> Program:
    async def program(life: Life) -> None:
        answer = hook(life.ws)
        if (await answer if isawaitable(answer) else answer) is False and must_hold:
            raise AssertionError("The invariant returned False.")

    return program
