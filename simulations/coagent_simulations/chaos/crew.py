"""The worker processes of a chaos run, and their supervisor."""

import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

import msgspec

from coagent_simulations.chaos import worker
from coagent_simulations.chaos.setups import Harm
from coagent_simulations.history import Journal
from coagent_simulations.workload import Plan


class Crew:
    def __init__(
        self, folder: Path, origin: float, urls: dict[str, str], plan: Plan, journal: Callable[[str], Journal]
    ) -> None:
        self._folder, self._origin, self._urls, self._plan, self._journal = (
            folder,
            origin,
            urls,
            plan,
            journal,
        )
        self._lives: Counter[str] = Counter()
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.has_failed = False

    def process(self, agent: str) -> str:
        return f"{agent}.{self._lives[agent]}"

    def start(self, agent: str) -> None:
        self._lives[agent] += 1
        process, seed = self.process(agent), Random(f"{self._origin} {self.process(agent)}").getrandbits(60)
        assignment = worker.Assignment(
            agent, process, self._urls[agent], str(self._folder), self._origin, seed, self._plan
        )
        with (self._folder / f"{process}.log").open("wb") as output:
            # If we die, the end of its input ends it, and the system ends a stopped group that is orphaned.
            self.running[agent] = subprocess.Popen(
                [sys.executable, "-m", worker.__name__, msgspec.json.encode(assignment)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )

    def supervise(self) -> None:
        for agent, child in list(self.running.items()):
            if (code := child.poll()) is None:
                continue
            self._kill(agent)
            said = (self._folder / f"{self.process(agent)}.log").read_text(errors="replace")
            if code not in (0, worker.TRY_AGAIN) or "Traceback" in said:
                self.has_failed = True
                message = f"The process ended with code {code}. {said[-4000:]}"
                self._journal(self.process(agent)).violation("no unexpected error", message)
            elif code:
                self.start(agent)

    def _kill(self, agent: str) -> None:
        child = self.running.pop(agent)
        child.kill()
        child.communicate()

    def close(self) -> None:
        for agent in list(self.running):
            self._kill(agent)

    def crash(self, random: Random) -> Harm | None:
        if not self.running:
            return None
        agent = random.choice(sorted(self.running))
        return Harm(self.process(agent), "crash", lambda: self._kill(agent), lambda: self.start(agent))

    def pause(self, random: Random) -> Harm | None:
        if not self.running:
            return None
        agent = random.choice(sorted(self.running))
        send = self.running[agent].send_signal
        return Harm(self.process(agent), "pause", lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))
