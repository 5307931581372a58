"""What a benchmark is made of: a row has sides, which give samples, which goals judge."""

import base64
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import coagent

# Figures by label, the main one first. More is better where a label ends in "/s", and else less.
Sample = dict[str, float]
Samples = Mapping[str, Sequence[Sample]]  # by side, in the order of the rounds
STORES = {"sqlite": "SQLite", "nats": "NATS", "cluster": "NATS cluster"}


class WrongResult(Exception):
    """A workload did not do what it was timed for."""


def check(holds: object, expected: str) -> None:
    if not holds:
        raise WrongResult(f"expected that {expected}")


def text(size: int) -> str:
    """Random, so that no side gains by compressing or sharing it."""
    return base64.b64encode(os.urandom(size))[:size].decode()


@dataclass(frozen=True)
class Trial:
    """One measurement's empty store, and how large to make the work."""

    url: str
    name: str
    directory: Path
    scale: float
    rounds: int
    monitor: str = ""  # a lone NATS server's monitoring address

    def count(self, full: int, least: int = 2) -> int:
        return max(least, round(full * self.scale))

    @property
    def seconds(self) -> float:
        """How long a workload of no fixed size goes on."""
        return max(0.05, self.scale)

    def connect(self, workspace: int = 0) -> AbstractAsyncContextManager[coagent.Workspace]:
        return coagent.connect(self.url, self.workspace(workspace))

    def workspace(self, number: int = 0) -> str:
        return f"{self.name}-{number}"

    def megabytes_stored(self) -> float:
        return sum(path.stat().st_size for path in self.directory.rglob("*") if path.is_file()) / 1e6


# A list is for a row that is costly to set up, and so takes all its rounds in one trial.
Measure = Callable[[Trial], Sample | list[Sample]]


@dataclass(frozen=True)
class Peer:
    name: str
    store: str
    measure: Measure


def series(samples: Sequence[Sample], figure: str | None) -> list[float]:
    return [sample[figure or next(iter(sample))] for sample in samples]


@dataclass(frozen=True)
class Verdict:
    store: str
    figure: str
    goal: str
    met: bool | None  # None where there is a ratio but no goal
    peer: str = ""
    ratios: list[float] = field(default_factory=list)
    factor: float | None = None


@dataclass(frozen=True)
class Beats:
    """Be `factor` times as good as the best of `peers`, round by round."""

    factor: float | None
    peers: tuple[str, ...]
    figure: str | None = None
    store: str | None = None
    floors: tuple[str, str] | None = None  # sides to subtract from ours and from theirs, to compare overheads

    def judge(self, store: str, samples: Samples) -> Verdict | None:
        if self.store not in (None, store) or not {*self.peers, *(self.floors or ())} <= samples.keys():
            return None
        figure = self.figure or next(iter(samples[store][0]))

        def net(side: str) -> list[float]:
            values = series(samples[side], figure)
            if not self.floors:
                return values
            floors = series(samples[self.floors[side != store]], figure)
            # An overhead under a tenth of the floor is noise, and must not give a huge or negative ratio.
            return [max(value - floor, floor / 10) for value, floor in zip(values, floors, strict=True)]

        def against(peer: str) -> list[float]:
            pairs = zip(net(store), net(peer), strict=True)
            return [ours / theirs if figure.endswith("/s") else theirs / ours for ours, theirs in pairs]

        best = min(self.peers, key=lambda peer: median(against(peer)))
        ratios = against(best)
        met = None if self.factor is None else median(ratios) >= self.factor
        goal = "" if self.factor is None else f"{self.factor:g}x"
        peer = f"{best}, in overhead" if self.floors else best
        return Verdict(store, figure, goal, met, peer, ratios, self.factor)


@dataclass(frozen=True)
class AtMost:
    limit: float
    figure: str | None = None

    def judge(self, store: str, samples: Samples) -> Verdict:
        figure = self.figure or next(iter(samples[store][0]))
        met = median(series(samples[store], figure)) <= self.limit
        return Verdict(store, figure, f"at most {self.limit:g}", met)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    ours: Measure
    peers: tuple[Peer, ...] = ()
    goals: tuple[Beats | AtMost, ...] = ()
    stores: tuple[str, ...] = ("sqlite", "nats")
    once: bool = False  # one trial, whatever the number of rounds
    scale: float = 1

    def judge(self, samples: Samples) -> list[Verdict]:
        stores = [store for store in self.stores if store in samples]
        return [verdict for goal in self.goals for store in stores if (verdict := goal.judge(store, samples))]
