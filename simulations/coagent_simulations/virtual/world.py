"""One seed: set up, let the agents work through a storm, heal everything, demand an end, and audit."""

import asyncio
import gc
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import cast

import coagent
from coagent import Tuning, Workspace
from coagent.machine.command import Fold
from coagent.machine.state import TaskRow
from coagent_simulations.history import Event, History, Journal
from coagent_simulations.probe import ProbedReplica, probing, record_exit
from coagent_simulations.virtual.faults import Faults, FaultyRoute, spread
from coagent_simulations.virtual.process import Process
from coagent_simulations.virtual.repeatable import repeatable
from coagent_simulations.virtual.scheduler import OutOfTurns, Scheduler, VirtualLoop
from coagent_simulations.virtual.store import Store
from coagent_simulations.virtual.transport import SimulatedTransport
from coagent_transports import Transport

EPOCH = 1_800_000_000.0
TURNS = 2_000_000
TURNS_TO_UNWIND = 10_000
COLLECT_EVERY = 20.0
RESTART_AFTER = 1.0
PROGRESS = "all work finishes"


@dataclass(frozen=True)
class Life:
    """What a simulated process is given."""

    ws: Workspace
    journal: Journal
    random: Random
    is_calm: Callable[[], bool]


Program = Callable[[Life], Awaitable[object]]


@dataclass(frozen=True, kw_only=True)
class Scenario:
    agents: Mapping[str, Program]
    setup: Program | None = None
    audit: Program | None = None
    storm: float  # seconds until everything heals
    within: float  # seconds after that by which the agents must have returned
    lease: float  # the agents' ttl, by which the length of faults is measured
    timeout: float
    blow_rates: tuple[float, float]  # the range of the chance that a request sets off a fault
    narrated: bool = False  # the history gets each change, for agents that record no calls


def run(scenario: Scenario, seed: int) -> History:
    with TemporaryDirectory(prefix="coagent-sim-") as folder, repeatable(seed):
        return _play(World(scenario, Random(f"world {seed}"), Path(folder)))


def _play(world: "World") -> History:
    with probing(lambda: world.running().journal, world.adopt):
        try:
            world.play()
            return History(world.events)
        finally:
            world.unwind()


class World:
    def __init__(self, scenario: Scenario, random: Random, folder: Path) -> None:
        self.scenario, self._random, self._folder = scenario, random, folder
        self.events: list[Event] = []
        self._scheduler = Scheduler()
        self.loop = Process(self._scheduler, "store", self.journal("store"), 0)
        self.store = Store("simulated", lambda: EPOCH + self._scheduler.now)
        self.store.knows_newest = random.random() < 0.5
        self.store.max_entry = random.choice([2048, self.store.max_entry, self.store.max_entry])
        self._tuning = Tuning(
            threads=False,
            compact_after=int(spread(random, 1_000, 60_000)),
            merge_after=random.choice([2, 5, 200]),
            forget_after=random.choice([scenario.lease, Tuning.forget_after]),
        )
        self.faults = Faults(self, random)
        self._processes: list[Process] = []
        self._lives: Counter[str] = Counter()
        self._unfinished: dict[str, Program] = {}
        self._stopped = False
        self._narrated = 0
        self._tasks: Mapping[str, TaskRow] = {}  # as the replica that got furthest has them

    def journal(self, process: str) -> Journal:
        return Journal(process, lambda: self._scheduler.now, self._write)

    def _write(self, event: Event) -> None:
        self.events.append(event)
        self._stopped |= event.kind == "violation"

    def running(self) -> Process:
        return cast(Process, asyncio._get_running_loop() or self.loop)

    def adopt(self, replica: ProbedReplica) -> None:
        self.running().replicas.append(replica)
        if self.scenario.narrated:
            replica.on_fold = self._narrate

    def _narrate(self, fold: Fold) -> None:
        if fold.state.position > self._narrated:  # by whichever replica gets there first
            self._narrated, self._tasks = fold.state.position, fold.state.board.tasks
            for index, change in enumerate(fold.changes):
                author = "store" if index < fold.timed else fold.agent or "store"
                self.journal(author).record("change", f"{change.kind} {change.name} {change.action}")

    def play(self) -> None:
        scenario = self.scenario
        self.loop.call_later(COLLECT_EVERY, self._collect)
        if scenario.setup:
            self._run({"setup": scenario.setup}, scenario.within)
        self.faults.raging = scenario.storm > 0
        calm = self.loop.call_later(scenario.storm, self._heal)
        self._run(scenario.agents, scenario.storm + scenario.within)
        calm.cancel()
        self._heal()
        if scenario.audit:
            self._run({"audit": scenario.audit}, scenario.within)
        for task in self._tasks.values():
            if task.status != "done":
                self.loop.journal.record(
                    "note", "not done", task=task.id, status=task.status, error=task.error
                )

    def _collect(self) -> None:
        gc.collect()
        self.loop.call_later(max(COLLECT_EVERY, self._scheduler.now / 2), self._collect)

    def _heal(self) -> None:
        if self.faults.raging and not self._stopped:
            self.loop.journal.record("note", "healed")
            self.faults.heal()

    def _run(self, programs: Mapping[str, Program], seconds: float) -> None:
        if self._stopped:
            return
        self._unfinished = dict(programs)
        for agent in programs:
            self.restart(agent)
        bound = self.loop.call_later(seconds, self._give_up, f"after {seconds:g} simulated seconds")
        try:
            self._scheduler.run(lambda: self._stopped or not self._unfinished, TURNS)
        except OutOfTurns:
            self._give_up(f"after {TURNS:,} turns of the event loops")
        bound.cancel()

    def _give_up(self, when: str) -> None:
        latest = {process.agent: process for process in self._processes}
        for process in map(latest.__getitem__, self._unfinished):
            where = f"It waits in {process.whereabouts()}." if process.alive else "It keeps failing."
            process.journal.violation(PROGRESS, f"{process.agent} has not returned {when}. {where}")

    def restart(self, agent: str) -> None:
        self._lives[agent] += 1
        journal = self.journal(f"{agent}.{self._lives[agent]}")
        process = Process(self._scheduler, agent, journal, self._random.uniform(0, 1e5))
        self._processes.append(process)
        process.main = process.create_task(self._live(process))

    async def _live(self, process: Process) -> None:
        agent, journal, random = process.agent, process.journal, Random(self._random.getrandbits(64))
        outbox = self._folder / str(list(self._lives).index(agent))  # each agent has a machine of its own
        tuning = replace(self._tuning, seed=random.getrandbits(64), outbox=outbox)

        async def opener() -> Transport:
            return SimulatedTransport(self.store, FaultyRoute(self, process))

        journal.record("note", "started")
        try:
            async with coagent.connect(
                opener, agent=agent, timeout=self.scenario.timeout, tuning=tuning
            ) as ws:
                await self._unfinished[agent](Life(ws, journal, random, lambda: not self.faults.raging))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if process.alive and record_exit(journal, error):
                self.loop.call_later(RESTART_AFTER, self.restart, agent)
        else:
            if process.alive:
                record_exit(journal, None)
                del self._unfinished[agent]
        process.die()

    def unwind(self) -> None:
        self.faults.raging = False
        self.loop.freeze()
        loops: list[VirtualLoop] = [self.loop, *self._processes]
        for process in self._processes:
            process.die()
            process.unwind()
        with suppress(OutOfTurns):
            self._scheduler.run(lambda: not any(each.tasks for each in self._processes), TURNS_TO_UNWIND)
        for loop in loops:
            loop.close()
