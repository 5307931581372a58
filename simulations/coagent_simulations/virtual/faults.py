"""The faults of one seed. Requests set them off, so they fall where the agents are busy, at any pace."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Any

from coagent_simulations.virtual.process import Process
from coagent_simulations.virtual.transport import Route

if TYPE_CHECKING:
    from coagent_simulations.virtual.world import World

MISHAPS = ("lost request", "lost reply", "repeated append", "late request")
BLOWS = ("crash", "pause", "partition", "outage", "clock jump", "full store", "crash while cut off")
MOST_BLOWS = 16

# By the call, and a mark that its entry or its blob's name holds.
COMPACTION_STEPS: dict[str, dict[Any, str]] = {
    "append": {
        b"BeginCompaction": "begin",
        b"Rebase": "merge a document",
        b"AdoptPacks": "adopt packs",
        b"Announce": "announce",
    },
    "put": {"pack-": "write a pack", "snapshot-": "write the snapshot"},
    "get": {"snapshot-": "read a snapshot"},
    "trim": {"": "trim"},
    "delete": {"": "delete a blob"},
}


def spread(random: Random, low: float, high: float) -> float:
    """Each order of magnitude is as likely as the next."""
    return float(low * (high / low) ** random.random())


class Faults:
    def __init__(self, world: World, random: Random) -> None:
        self._world, self.random = world, random
        self.raging = False
        self.latency = spread(random, 0.0005, 0.03)
        # Leaving kinds out lets the others reach states that a mix of everything would cut short.
        self._mishaps = {name: spread(random, 0.003, 0.08) for name in MISHAPS if random.random() < 0.6}
        self._blows = [name for name in BLOWS if random.random() < 0.6]
        self._blows += ["crash"] * random.randint(not self._blows, 2) + ["pause"] * random.randint(0, 1)
        self._blow_rate = spread(random, *world.scenario.blow_rates)
        self._blows_left = random.randint(2, MOST_BLOWS)
        steps = [step for marks in COMPACTION_STEPS.values() for step in marks.values()]
        self._fatal_steps = random.sample(steps, random.choice([0, 1, 3]))
        self.cuts: dict[str, bool] = {}  # by agent, or "store" for all: whether senders can tell
        self._endings: dict[Callable[[], None], None] = {}

    def heal(self) -> None:
        self.raging = False
        for ending in list(self._endings):
            self._end(ending)

    def _after(self, seconds: float, ending: Callable[[], None], trimmed: int = 0) -> None:
        """Not before that many entries are trimmed, but in any case when everything heals."""

        def look() -> None:
            if self._world.store.trimmed >= trimmed:
                self._end(ending)
            elif self.raging:
                self._world.loop.call_later(self._world.scenario.lease / 4, look)

        self._endings[ending] = None
        self._world.loop.call_later(seconds, look)

    def _end(self, ending: Callable[[], None]) -> None:
        if ending in self._endings:
            del self._endings[ending]
            ending()

    def _duration(self) -> float:
        lease = self._world.scenario.lease
        return self.random.choice([spread(self.random, 0.05, lease), self.random.uniform(lease, 4 * lease)])

    # What happens to one request

    def deliver(
        self, sender: Process, call: str, subject: Any, serve: Callable[[], None], reply: Callable[[], None]
    ) -> None:
        random = self.random
        if self._blows_left and random.random() < self._blow_rate:
            self._blows_left -= 1
            delay = random.choice([0, spread(random, 0.001, self._world.scenario.lease)])
            self._world.loop.call_later(delay, self._strike, random.choice(self._blows), sender)
        step = next((step for mark, step in COMPACTION_STEPS.get(call, {}).items() if mark in subject), None)
        if step in self._fatal_steps and sender.alive and random.random() < 0.3:
            self._fatal_steps.remove(step)
            when = random.choice(["before", "after"])
            sender.journal.record("reached", f"crash {when}: {step}")
            self._crash(sender)
            if when == "before":
                return
        mishap = next((name for name, rate in self._mishaps.items() if random.random() < rate), None)
        if mishap is None or (mishap == "repeated append" and call != "append"):
            serve()
            return reply()
        sender.journal.record("fault", mishap, call=call)
        if mishap in ("lost reply", "repeated append"):
            serve()
        if mishap in ("repeated append", "late request"):
            self._after(self._duration(), serve)
        if mishap == "repeated append" or (
            mishap != "lost reply" and call == "append" and random.random() < 0.5
        ):
            reply()  # an acknowledgement proves nothing

    # What happens to a process or the store

    def _strike(self, blow: str, victim: Process) -> None:
        if not (self.raging and victim.alive):
            return
        if blow == "crash":
            self._crash(victim)
        elif blow == "pause":
            self._pause(victim)
        elif blow == "outage":
            self._cut("store", blow, self._duration())
        elif blow == "clock jump":
            self._jump_clock()
        elif blow == "full store":
            self._fill_store()
        else:
            self._cut(victim.agent, "partition", seconds := self._duration())
            if blow == "crash while cut off":
                self._world.loop.call_later(seconds * self.random.random(), self._strike, "crash", victim)

    def _crash(self, victim: Process) -> None:
        victim.journal.record("fault", "crash")
        victim.die()
        self._after(self._duration(), lambda: self._world.restart(victim.agent))

    def _lasting(self, who: str, fault: str, seconds: float, undo: Callable[[], None], **data: Any) -> None:
        journal = self._world.journal(who)
        journal.record("fault", fault, **data)

        def end() -> None:
            journal.record("note", "over", fault=fault)
            undo()

        sleeps_through_a_trim = who != "store" and self.random.random() < 0.4
        self._after(seconds, end, self._world.store.newest + 2 if sleeps_through_a_trim else 0)

    def _pause(self, victim: Process) -> None:
        def resume() -> None:
            if victim.alive:
                victim.thaw()

        if not victim.frozen:
            victim.freeze()
            self._lasting(victim.journal.process, "pause", self._duration(), resume)

    def _cut(self, who: str, fault: str, seconds: float) -> None:
        def mend() -> None:
            del self.cuts[who]
            self._world.store.wake_followers()

        if who not in self.cuts:
            self.cuts[who] = self.random.random() < 0.5
            self._lasting(who, fault, seconds, mend, silent=not self.cuts[who])

    def _jump_clock(self) -> None:
        seconds = round(self.random.choice([-1, 1]) * spread(self.random, 0.5, 7200), 3)
        self._world.store.skew += seconds
        self._world.journal("store").record("fault", "clock jump", seconds=seconds)

    def _fill_store(self) -> None:
        store = self._world.store
        if not store.is_full:
            store.is_full = True
            self._lasting("store", "full store", self._duration(), lambda: setattr(store, "is_full", False))


class FaultyRoute(Route):
    def __init__(self, world: World, sender: Process) -> None:
        super().__init__(world.loop)
        self._faults, self._sender = world.faults, sender

    def is_down(self) -> bool:
        cuts = self._faults.cuts
        return "store" in cuts or self._sender.agent in cuts

    def is_known_down(self) -> bool:
        cuts = self._faults.cuts
        return not self._sender.alive or cuts.get("store", False) or cuts.get(self._sender.agent, False)

    def latency(self) -> float:
        return self._faults.latency * (0.2 + self._faults.random.expovariate(1))

    def entries_per_read(self) -> int:
        return self._faults.random.choice((1, 8, 256))

    def deliver(
        self, call: str, subject: bytes | str, serve: Callable[[], None], reply: Callable[[], None]
    ) -> None:
        if self.is_down():
            return
        if self._faults.raging:
            self._faults.deliver(self._sender, call, subject, serve, reply)
        else:
            super().deliver(call, subject, serve, reply)
