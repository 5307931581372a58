"""One open document, shared by all its handles in a process."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from random import Random
from typing import Protocol

from coagent import limits, values
from coagent.documents.crdt import Crdt, Splice
from coagent.documents.drafts import Draft
from coagent.documents.entries import Entry, FactEntry, InitialFact, pack, unpack
from coagent.documents.index import Index
from coagent.errors import LimitExceeded

_INITIAL_ID = "initial"
_PILE_UPDATES = 1000
_PILE_BYTES = 4 * limits.MIB


class Host(Protocol):
    """What a document needs of its connection."""

    @property
    def agent(self) -> str: ...

    @property
    def random(self) -> Random:
        """The only source of randomness, so that a simulation can be repeated."""

    def wall_time(self) -> float:
        """The store's clock, in epoch seconds. It is shown, and never orders anything."""

    def log_time(self) -> float:
        """The clock that a ttl runs on."""

    def reserve(self, size: int) -> None:
        """Raise if an update of about this size cannot be sent."""

    def send_update(self, document: Document, update: bytes, expires: float | None) -> None:
        """Queue an update, whose first fact to expire does so then. Called under the lock; never raises."""


class Document:
    """`receive` and `reset` take the lock; every other method needs its caller to hold it."""

    def __init__(
        self, name: str, host: Host, *, label: str, initial: Mapping[str, InitialFact] | None = None
    ) -> None:
        self.name, self.host, self.label = name, host, label
        self.lock = threading.RLock()
        self.drafts: dict[str, list[Draft]] = {}  # of open edits, which must hear of others' changes
        self.open_edits = 0
        self._initial = [_initial_entry(field, fact) for field, fact in (initial or {}).items()]
        self._clock = 0
        self._start()

    def _start(self) -> None:
        self._client = self.host.random.randrange(1, 2**53)
        self._id_suffix = f"-{self._client:x}"
        self.__dict__.pop("crdt", None)
        self.index = Index(self._initial)
        self._pile: list[bytes] = []
        self._pile_bytes = 0
        self._contents: dict[str, str] = {}

    @cached_property
    def crdt(self) -> Crdt:
        return Crdt(self._client)

    def receive(self, updates: Iterable[bytes]) -> None:
        """Take updates, in log order. Repeats do no harm."""
        with self.lock:
            for update in updates:
                self._pile.append(update)
                self._pile_bytes += len(update)
            if len(self._pile) >= _PILE_UPDATES or self._pile_bytes >= _PILE_BYTES:
                self.catch_up()

    def reset(self) -> None:
        """Start again with only the initial facts, because the document was deleted."""
        with self.lock:
            self._tell_drafts({name: [Splice(0, self.crdt.size(name), "")] for name in self.drafts})
            self._start()

    def catch_up(self) -> None:
        if not self._pile:
            return
        added, changes = self.crdt.apply(self._pile, self.drafts)
        self._pile, self._pile_bytes = [], 0
        self._contents.clear()
        self._tell_drafts(changes)
        add = self.index.add
        for packed in added.values():
            for entry in unpack(packed):
                add(entry)
                if entry.clock > self._clock:
                    self._clock = entry.clock

    def stamp(self) -> tuple[str, int]:
        """The id and clock for a new entry."""
        self._clock += 1
        return f"{self._clock}{self._id_suffix}", self._clock

    def content(self, name: str) -> str:
        if name not in self._contents:
            self._contents[name] = self.crdt.read(name)
        return self._contents[name]

    def commit(self, entries: Sequence[Entry], texts: Mapping[str, Sequence[Splice]]) -> None:
        """Make one update of these changes, or raise and change nothing."""
        packed = pack(entries) if entries else None
        size = len(packed or b"")
        for splices in texts.values():
            size += sum(map(splice_size, splices))
        check_size(size)
        self.host.reserve(size)
        update = self.crdt.write(entries[0].id if entries else "", packed, texts)
        deadlines = [e.deadline for e in entries if isinstance(e, FactEntry) and e.deadline is not None]
        self.host.send_update(self, update, min(deadlines) if deadlines else None)
        for entry in entries:
            self.index.add(entry)
        if texts:
            self._tell_drafts(texts)
            for name in texts:
                self._contents.pop(name, None)

    def commit_splice(self, name: str, splice: Splice, content: str | None) -> None:
        """Commit one change to a text. Given the resulting `content`, the next read is free."""
        self.commit((), {name: [splice]})
        if content is not None:
            self._contents[name] = content

    def _tell_drafts(self, changes: Mapping[str, Sequence[Splice]]) -> None:
        for name, splices in changes.items():
            for draft in self.drafts.get(name, ()):
                draft.theirs += splices


def splice_size(splice: Splice) -> int:
    return len(splice.inserted.encode()) + 16


def check_size(size: int) -> None:
    if size > limits.EDIT_BYTES:
        raise LimitExceeded(
            f"This change to a case file takes {size:,} bytes; the limit is {limits.EDIT_BYTES:,}. "
            "Split it, or store the bulk as an artifact."
        )


def _initial_entry(field: str, fact: InitialFact) -> FactEntry:
    time = fact.time.timestamp() if isinstance(fact.time, datetime) else fact.time
    return FactEntry(_INITIAL_ID, 0, field, values.encode(fact.value), (), fact.author, time)
