"""The handle on a case file. Its facts are in `facts.py`, its texts in `text.py`."""

from __future__ import annotations

import builtins
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from coagent import checks, limits, values
from coagent.documents.counters import Number, Total, checked_amount
from coagent.documents.document import Document
from coagent.documents.edits import current_edit, editing
from coagent.documents.entries import CountEntry, MemberEntry, Note, NoteEntry, causal_order
from coagent.documents.facts import Facts
from coagent.documents.index import Index, heads
from coagent.documents.text import Text
from coagent.errors import InvalidValue

TEXT_KEYS = ""  # a counter that no user can name holds the keys of appends to texts


class Case(Facts):
    """Facts, notes, sets, counters and texts that many agents write at once. No call waits for the log."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._texts: dict[str, Text] = {}

    @property
    def name(self) -> str:
        return self._document.label

    def __repr__(self) -> str:
        return f"<Case {self.name!r}>"

    def edit(self) -> AbstractContextManager[None]:
        """Make this task's or thread's writes in the block one update, or on an exception none."""
        return editing(self._document)

    def note(self, text: str, *, key: str | None = None) -> Note:
        """Add a note. A repeat with the same `key` adds nothing, and returns the first."""
        text = checks.text(text, "text", limits.EDIT_BYTES)
        key = None if key is None else checks.name(key, "key")
        document = self._document
        with document.lock:
            for layer in self._layers():
                if key is not None and key in layer.keyed_notes:
                    return layer.keyed_notes[key].note()
            entry = NoteEntry(*document.stamp(), text, document.host.agent, document.host.wall_time(), key)
            self._write(entry)
            return entry.note()

    def notes(self) -> list[Note]:
        """All notes, in one order everywhere: each comes after those that its writer could have seen."""
        with self._document.lock:
            stored, *staged = self._layers()
            entries = list(stored.notes.values())
            entries += [note for layer in staged for note in layer.notes.values() if not stored.repeats(note)]
        return [entry.note() for entry in sorted(entries, key=causal_order)]

    def add(self, name: str, member: Any) -> None:
        """Add to a set. This wins over a discard() that had not received it."""
        self._write_member(name, member, present=True)

    def discard(self, name: str, member: Any) -> None:
        self._write_member(name, member, present=False)

    def _write_member(self, name: str, member: Any, *, present: bool) -> None:
        name, data = checks.name(name, "set name"), values.encode(member)
        stored = values.decode(data)
        try:
            hash(stored)
        except TypeError:
            raise InvalidValue(
                f"A {type(member).__name__} cannot be a member of a set. Use a str, a number or a tuple."
            ) from None
        identity = values.fingerprint(stored)[:16]
        with self._document.lock:
            replaces = tuple(entry.id for entry in _additions(self._layers(), name, identity))
            if present or replaces:
                stamp = self._document.stamp()
                self._write(MemberEntry(*stamp, name, identity, data if present else None, replaces))

    def members(self, name: str, *, type: Any = None) -> builtins.set[Any]:
        name = checks.name(name, "set name")
        with self._document.lock:
            return {values.decode(data, type) for data in _members(self._layers(), name)}

    def sets(self) -> list[str]:
        """The names of the sets that have members."""
        with self._document.lock:
            layers = self._layers()
            return sorted({name for layer in layers for name in layer.sets if _members(layers, name)})

    def increment(self, name: str, amount: Number = 1, *, key: str | None = None) -> None:
        """Add to a counter. A repeat with the same `key` on that counter adds nothing."""
        self._count(checks.name(name, "counter name"), checked_amount(amount), key)

    def _count(self, name: str, amount: Number, key: str | None) -> bool:
        key = None if key is None else checks.name(key, "key")
        with self._document.lock:
            layers = self._layers()
            entry = CountEntry(*self._document.stamp(), name, values.encode(amount), key)
            is_new = key is None or not any(layer.repeats(entry) for layer in layers)
            if is_new:
                self._write(entry)
            return is_new

    def count(self, name: str) -> Any:
        """The counter's total: a float if any amount was, else a Decimal if any was, else an int."""
        name, total = checks.name(name, "counter name"), Total()
        with self._document.lock:
            counters = [layer.counters[name] for layer in self._layers() if name in layer.counters]
            for counter in counters:
                total.include(counter.total)
            if len(counters) == 2:  # a key that the edit has staged may have arrived since
                for key in counters[0].keyed.keys() & counters[1].keyed.keys():
                    total.add(counters[1].keyed[key], -1)
        return total.number()

    def counters(self) -> list[str]:
        with self._document.lock:
            return sorted({name for layer in self._layers() for name in layer.counters} - {TEXT_KEYS})

    def text(self, name: str) -> Text:
        name = checks.name(name, "text name")
        with self._document.lock:
            if name not in self._texts:
                self._texts[name] = Text(self._document, name, partial(_first_time, self._document, name))
            return self._texts[name]

    def texts(self) -> list[str]:
        """The names of the texts that are not empty."""
        document = self._document
        with document.lock:
            document.catch_up()
            filled = {name: document.crdt.size(name) > 0 for name in document.crdt.text_names()}
            if edit := current_edit(document):
                filled |= {name: bool(draft.content) for name, draft in edit.drafts.items()}
            return sorted(name for name in filled if filled[name])


def _first_time(document: Document, text: str, key: str) -> bool:
    return Case(document)._count(TEXT_KEYS, 0, values.fingerprint([text, checks.name(key, "key")]).hex())


def _additions(layers: tuple[Index, ...], name: str, member: bytes) -> list[MemberEntry]:
    return heads([layer.sets[name].get(member) for layer in layers if name in layer.sets])


def _members(layers: tuple[Index, ...], name: str) -> list[bytes]:
    known = sorted({member for layer in layers for member in layer.sets.get(name, ())})
    found = (_additions(layers, name, member) for member in known)
    return [additions[0].data for additions in found if additions and additions[0].data is not None]
