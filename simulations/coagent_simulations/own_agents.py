"""The simulator, pointed at a user's own agents."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import isawaitable
from pathlib import Path
from typing import cast

from coagent import InvalidValue, Workspace, checks
from coagent_simulations import probe, timeline
from coagent_simulations.history import Event, History, Journal, Result, Violation
from coagent_simulations.virtual import world
from coagent_simulations.virtual.process import Process
from coagent_simulations.virtual.world import Life, Program, Scenario

Agent = Callable[[Workspace], Awaitable[object]]
SEEDS = 100
TASKS_SHOWN = 10
HOLDS = "the invariant holds"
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
            f"{_tasks_not_done(result.history)}"
            f"Repeat it with simulate(..., seed={seed}). Timeline: {page}"
        )


def _tasks_not_done(history: History) -> str:
    """Those with an error first, as they are the likeliest cause."""
    tasks = sorted((event.data for event in history.find("note", "not done")), key=lambda t: not t["error"])
    lines = [
        f"Task {task['task']!r} is {task['status']}."
        + (f" Last error: {task['error']}" if task["error"] else "")
        for task in tasks[:TASKS_SHOWN]
    ]
    if len(tasks) > TASKS_SHOWN:
        lines.append(f"{len(tasks):,} tasks in all are not done.")
    return "\n".join(lines) + "\n\n" if lines else ""


def simulate(
    agents: Sequence[Agent] | Mapping[str, Agent],
    invariant: Callable[[Workspace], object] | None = None,
    *,
    setup: Callable[[Workspace], object] | None = None,
    may_raise: Sequence[type[Exception]] = (),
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
    neither raise nor return a false value other than None. An error in a `board.work` handler fails the seed,
    unless a fault caused it or its class is in `may_raise`. `lease` is the agents' ttl: faults last up to
    four times as long.

    Runs 100 seeds, or just `seed`, or `seeds` of them from `seed`. Raises `SimulationFailed` at the first
    that fails.
    """
    __tracebackhide__ = True
    if not (
        isinstance(may_raise, Sequence)
        and all(isinstance(each, type) and issubclass(each, Exception) for each in may_raise)
    ):
        raise InvalidValue("may_raise must be a list of exception classes.")
    not_async: list[str] = []  # known only by calling, since a lambda may return a coroutine
    scenario = Scenario(
        agents={name: _agent(agent, not_async) for name, agent in _named(agents).items()},
        setup=_setup(setup) if setup else None,
        audit=_audit(invariant) if invariant else None,
        storm=checks.duration(storm, "storm", zero=True),
        within=checks.duration(within, "within"),
        lease=checks.duration(lease, "lease"),
        timeout=30,
        blow_rates=(0.01, 0.4),
        narrated=True,
    )
    report = Report(seed_range(seed, seeds), Counter())
    for number in report.seeds:
        with probe.watching_handlers(_journal, tuple(may_raise)):
            history = world.run(scenario, number)
        if not_async:
            raise InvalidValue(f"Agent {not_async[0]!r} must be an async function.")
        result = Result(history, list(probe.check(history)))
        if result.violations:
            page = Path(timelines, f"agents-seed-{number}.html")
            timeline.write(page, result, f"Seed {number}", f"simulate(..., seed={number})")
            raise SimulationFailed(number, result, page)
        report.reached.update(result.reached())
    return report


def _journal() -> Journal:
    return cast(Process, asyncio.get_running_loop()).journal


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


def _agent(agent: Agent, not_async: list[str]) -> Program:
    async def program(life: Life) -> None:
        if isawaitable(work := agent(life.ws)):
            await work
        else:
            not_async.append(life.ws.agent)

    return program


def _setup(setup: Callable[[Workspace], object]) -> Program:
    return lambda life: _call(setup, life.ws)


def _audit(invariant: Callable[[Workspace], object]) -> Program:
    async def program(life: Life) -> None:
        try:
            if (answer := await _call(invariant, life.ws)) is not None and not answer:
                life.journal.violation(HOLDS, f"The invariant returned {answer!r}.")
        except Exception as error:
            life.journal.violation(HOLDS, probe.describe(error))

    return program


async def _call(hook: Callable[[Workspace], object], ws: Workspace) -> object:
    answer = hook(ws)
    return await answer if isawaitable(answer) else answer
