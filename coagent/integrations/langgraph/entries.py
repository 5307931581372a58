"""What a journal holds, and the index of it.

A value is a `Piece` on its way in. Once stored it is a position in the thread of pieces, or a small list.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from langgraph.checkpoint.base import writes_sort_key
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT
from msgspec import Struct
from msgspec.structs import replace

Value = Any
Convert = Callable[[Value], Value]


class Write(Struct, array_like=True):
    task: str
    path: str
    slot: int  # below 0 for an error, interrupt or resume, which a later one replaces
    channel: str
    value: Value
    run: int = 0  # tells concurrent runs apart

    @property
    def is_progress(self) -> bool:
        """A note that a task has stopped may land after its caller has gone on to resume it."""
        return self.channel not in (INTERRUPT, ERROR)


class Past(Struct, array_like=True):
    """What a delta channel is rebuilt from."""

    seed: Value | None
    writes: list[Write]

    def converted(self, convert: Convert) -> "Past":
        seed = None if self.seed is None else convert(self.seed)
        return Past(seed, [replace(write, value=convert(write.value)) for write in self.writes])


class Saved(Struct, array_like=True, tag=0):
    """A checkpoint."""

    ns: str
    id: str
    parent: str | None
    rest: tuple[str, bytes]  # its other fields
    metadata: tuple[str, bytes]
    versions: dict[str, Any]
    values: dict[str, Value]
    run: int = 0
    inherited: dict[str, Past] | None = None  # from ancestors that have been removed

    def converted(self, convert: Convert) -> "Saved":
        values = {channel: convert(value) for channel, value in self.values.items()}
        inherited = self.inherited and {
            name: past.converted(convert) for name, past in self.inherited.items()
        }
        return replace(self, values=values, inherited=inherited)


class Written(Struct, array_like=True, tag=1):
    """Writes that follow a checkpoint. They may be stored before it is."""

    ns: str
    id: str
    writes: list[Write]

    def converted(self, convert: Convert) -> "Written":
        return Written(
            self.ns, self.id, [replace(write, value=convert(write.value)) for write in self.writes]
        )


Entry = Saved | Written


def values_in(holders: Iterable[Entry | Past]) -> list[Value]:
    found: list[Value] = []
    for holder in holders:
        holder.converted(found.append)
    return found


class Index:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.saved: dict[tuple[str, str], Saved] = {}
        self.latest: dict[str, str] = {}
        self._writes: dict[tuple[str, str], dict[tuple[str, int], Write]] = {}
        self._sorted: dict[tuple[str, str], list[Write]] = {}
        # For each checkpoint, how many writes on it and children of it each run has stored.
        self.writers: dict[tuple[str, str], Counter[int]] = {}
        self.heirs: dict[tuple[str, str], Counter[int]] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        place = entry.ns, entry.id
        if isinstance(entry, Saved):
            self.saved[place] = entry
            self.latest[entry.ns] = max(entry.id, self.latest.get(entry.ns, ""))
            if entry.parent:
                self.heirs.setdefault((entry.ns, entry.parent), Counter())[entry.run] += 1
            return
        self._sorted.pop(place, None)
        known, writers = self._writes.setdefault(place, {}), self.writers.setdefault(place, Counter())
        for write in entry.writes:
            if write.slot < 0 or (write.task, write.slot) not in known:
                known[write.task, write.slot] = write
                writers[write.run] += write.is_progress

    def writes(self, ns: str, id: str) -> list[Write]:
        place = ns, id
        if place not in self._writes:
            return []
        if place not in self._sorted:
            self._sorted[place] = sorted(
                self._writes[place].values(), key=lambda w: writes_sort_key(w.path, w.task, w.slot)
            )
        return self._sorted[place]

    def written(self) -> Iterator[Written]:
        return (Written(*place, self.writes(*place)) for place in self._writes)

    def pasts(self, saved: Saved, channels: Iterable[str]) -> tuple[dict[str, Past], str]:
        """Each channel's nearest value among the ancestors and the writes since, and the least id sought."""
        pasts = {channel: Past(None, []) for channel in channels}
        unseeded, least = dict(pasts), saved.id
        for _ in self.saved:  # no chain is longer, unless it is a loop
            if saved.inherited is not None:
                for channel in unseeded.keys() & saved.inherited.keys():
                    pasts[channel].seed = saved.inherited[channel].seed
                    pasts[channel].writes += reversed(saved.inherited[channel].writes)
                break
            if not unseeded or saved.parent is None:
                break
            least = min(least, saved.parent)
            if (parent := self.saved.get((saved.ns, saved.parent))) is None:
                break
            saved = parent
            for write in reversed(self.writes(saved.ns, saved.id)):
                if write.channel in unseeded:
                    pasts[write.channel].writes.append(write)
            for channel in saved.values:
                if channel in unseeded:
                    unseeded.pop(channel).seed = saved.values[channel]
        for past in pasts.values():
            past.writes.reverse()
        return pasts, least
