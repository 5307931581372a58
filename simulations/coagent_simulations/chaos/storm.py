"""One chaos run: start the store and the workers, harm them for a time, heal, demand an end, and judge."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from coagent_simulations import workload
from coagent_simulations.chaos.crew import Crew
from coagent_simulations.chaos.journals import open_journal, read_history
from coagent_simulations.chaos.setups import SETUPS, Choice, Harm
from coagent_simulations.history import Result
from coagent_simulations.workload import ACTIONS, Plan

PLAN = Plan(
    agents=("ann", "bob", "cy", "dee"),
    # Tasks and runs are rarer, so that the workers keep up with them.
    weights={name: 1 if name in ("board.plan", "runs.book") else 2 for name in ACTIONS},
    pace=0.08,
    ttl=2,
    large=0.01,
    round=5,
    outbox_within=10,  # a busy machine may deny a process its two seconds
)
TICK = 0.05
LONGEST_HARM = 4 * PLAN.ttl
HARMS_IN_A_SHORT_RUN = 8
USUAL_GAP = 2.0
WITHIN = 120.0


def run_chaos(
    setup: str, duration: float, seed: int = 0, progress: Callable[[float], None] = lambda seconds: None
) -> Result:
    """`seed` picks the faults. Real timing differs, so the same seed gives another history."""
    with TemporaryDirectory(prefix="coagent-chaos-") as name:
        folder = Path(name)
        with ExitStack() as stack:
            _Storm(folder, setup, stack).play(duration, Random(seed), progress)
        history = read_history(folder)
    return Result(history, list(workload.check(history, PLAN)))


class _Storm:
    def __init__(self, folder: Path, setup: str, stack: ExitStack) -> None:
        self._folder, self._setup = folder, SETUPS[setup](folder, PLAN.agents, stack)
        origin = time.monotonic()
        self._journal = partial(open_journal, folder, origin=origin)
        self._crew = Crew(folder, origin, self._setup.urls, PLAN, self._journal)
        stack.callback(self._crew.close)
        self._harms: dict[str, tuple[float, Harm]] = {}  # by victim, with when each ends

    def play(self, duration: float, random: Random, progress: Callable[[float], None]) -> None:
        crew = self._crew
        for agent in PLAN.agents:
            crew.start(agent)
        if not self._wait("connected", lambda: len(list(self._folder.glob("*.ready"))) == len(PLAN.agents)):
            return
        self._rage(duration, random, progress)
        for victim in list(self._harms):
            self._undo(victim)
        self._journal("store").record("note", "healed")
        (self._folder / "calm").touch()
        within = WITHIN + duration / 4  # a longer storm leaves more to finish, and to read
        if self._wait("finished", lambda: not crew.running, within):
            crew.start("audit")
            self._wait("finished", lambda: not crew.running, within)

    def _rage(self, duration: float, random: Random, progress: Callable[[float], None]) -> None:
        crew, start = self._crew, time.monotonic()
        gap, deck, next_harm = min(USUAL_GAP, duration / HARMS_IN_A_SHORT_RUN), list[Choice](), 0.0
        while (now := time.monotonic() - start) < duration and not crew.has_failed:
            progress(now)
            crew.supervise()
            for victim in [victim for victim, (end, _) in self._harms.items() if end <= now]:
                self._undo(victim)
            if now >= next_harm:
                if not deck:  # dealt like cards, so that even a short run gets different kinds
                    deck = [
                        crew.crash,
                        crew.crash,
                        crew.pause,
                        *self._setup.link_harms,
                        *self._setup.store_harms,
                    ]
                    random.shuffle(deck)
                choose, next_harm = deck.pop(), now + random.uniform(0.5, 1.5) * gap
                # While the store is down there may be no leader to look for.
                can_choose = "store" not in self._harms or choose not in self._setup.store_harms
                if can_choose and (harm := choose(random)) and harm.victim not in self._harms:
                    self._journal(harm.victim).record("fault", harm.name)
                    harm.do()
                    seconds = min(LONGEST_HARM, duration / 2) * random.random() ** 2
                    self._harms[harm.victim] = (time.monotonic() - start + seconds, harm)
            time.sleep(TICK)

    def _undo(self, victim: str) -> None:
        _, harm = self._harms.pop(victim)
        harm.undo()
        if harm.name != "crash":
            self._journal(victim).record("note", "over", fault=harm.name)

    def _wait(self, what: str, is_over: Callable[[], bool], within: float = WITHIN) -> bool:
        crew, deadline = self._crew, time.monotonic() + within
        while not (crew.has_failed or is_over()):
            if time.monotonic() > deadline:
                for agent in crew.running:
                    message = f"{agent} has not {what} after {within:g} s without faults."
                    self._journal(crew.process(agent)).violation("all work finishes", message)
                return False
            time.sleep(TICK)
            crew.supervise()
        return not crew.has_failed
