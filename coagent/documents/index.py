"""What a set of entries amounts to. The result is the same in whatever order they are added."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Generic, TypeVar

from coagent.documents.counters import Counter
from coagent.documents.entries import CountEntry, Entry, FactEntry, MemberEntry, NoteEntry, causal_order

Write = TypeVar("Write", FactEntry, MemberEntry)


class Register(Generic[Write]):
    """Holds the writes that nothing replaces."""

    __slots__ = ("heads", "replaced")

    def __init__(self) -> None:
        self.heads: dict[str, Write] = {}
        self.replaced: set[str] = set()  # may name writes that have yet to arrive

    def add(self, entry: Write) -> None:
        for id in entry.replaces:
            self.replaced.add(id)
            self.heads.pop(id, None)
        if entry.data is not None and entry.id not in self.replaced:
            self.heads[entry.id] = entry


class Field(Register[FactEntry]):
    __slots__ = ("history", "keyed", "soonest")

    def __init__(self) -> None:
        super().__init__()
        self.history: list[FactEntry] = []
        self.keyed: dict[str, list[FactEntry]] = {}
        self.soonest = inf  # no head expires before this

    def expired(self, now: float) -> list[str]:
        if now < self.soonest:
            return []
        deadlines = {id: head.deadline for id, head in self.heads.items() if head.deadline is not None}
        self.soonest = min(deadlines.values(), default=inf)
        return [id for id, deadline in deadlines.items() if deadline <= now]


class Index:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.fields: defaultdict[str, Field] = defaultdict(Field)
        self.sets: defaultdict[str, defaultdict[bytes, Register[MemberEntry]]] = defaultdict(_members)
        self.counters: defaultdict[str, Counter] = defaultdict(Counter)
        self.notes: dict[str, NoteEntry] = {}
        self.keyed_notes: dict[str, NoteEntry] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, FactEntry):
            field = self.fields[entry.field]
            field.add(entry)
            field.history.append(entry)
            if entry.key is not None:
                field.keyed.setdefault(entry.key, []).append(entry)
            if entry.deadline is not None:
                field.soonest = min(field.soonest, entry.deadline)
        elif isinstance(entry, NoteEntry):
            self._add_note(entry)
        elif isinstance(entry, CountEntry):
            self.counters[entry.name].add(entry)
        else:
            self.sets[entry.name][entry.member].add(entry)

    def _add_note(self, entry: NoteEntry) -> None:
        if entry.key is not None:
            if rival := self.keyed_notes.get(entry.key):
                if causal_order(rival) < causal_order(entry):
                    return
                del self.notes[rival.id]
            self.keyed_notes[entry.key] = entry
        self.notes[entry.id] = entry

    def repeats(self, entry: Entry) -> bool:
        """Whether an entry with the same key is here already."""
        if isinstance(entry, NoteEntry):
            return entry.key in self.keyed_notes
        if isinstance(entry, CountEntry) and entry.name in self.counters:
            return entry.key in self.counters[entry.name].keyed
        return False


def _members() -> defaultdict[bytes, Register[MemberEntry]]:
    return defaultdict(Register)


def heads(registers: Iterable[Register[Write] | None]) -> list[Write]:
    """The unreplaced writes of a document's register and of an edit's, oldest first."""
    found = [register for register in registers if register is not None]
    if len(found) == 1:
        return sorted(found[0].heads.values(), key=causal_order)
    writes = [write for register in found for write in register.heads.values()]
    return sorted((w for w in writes if not any(w.id in each.replaced for each in found)), key=causal_order)
