"""The facts of a case handle.

A write replaces only what its own handle has returned or written. Whatever else reached the replica
meanwhile was never seen, and stays as a conflict.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Any

from coagent import checks, limits, values
from coagent.documents.document import Document
from coagent.documents.edits import current_edit
from coagent.documents.entries import Entry, Fact, FactEntry, causal_order
from coagent.documents.index import Index, heads
from coagent.errors import Conflicted, InvalidValue


class Facts:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._seen: defaultdict[str, set[str]] = defaultdict(set)

    def get(self, field: str, default: Any = None, *, type: Any = None) -> Any:
        """The field's value. Raises Conflicted, which carries the values, when writers disagree."""
        field = checks.name(field, "field")
        with self._document.lock:
            current = self._current(self._layers(), field)
            if not current:
                return default
            if not _agree(current):
                raise Conflicted(self._document.label, field, self._read(current, type))
            value = current[0].value(type)
            self._seen[field].update([entry.id for entry in current])
            return value

    def values(self, field: str, *, type: Any = None) -> list[Fact]:
        """Every current value, oldest first. Writers who agree each have their own."""
        with self._document.lock:
            return self._read(self._current(self._layers(), checks.name(field, "field")), type)

    def peek(self, field: str, *, type: Any = None) -> list[Fact]:
        """As values(), but without counting as a read."""
        with self._document.lock:
            return _facts(self._current(self._layers(), checks.name(field, "field")), type)

    def mark_read(self, facts: Iterable[Fact]) -> None:
        """Let this handle's next write to each of their fields replace these facts."""
        with self._document.lock:
            for fact in facts:
                if not isinstance(fact, Fact):
                    raise InvalidValue(f"facts must hold Fact objects, not {type(fact).__name__}.")
                self._seen[fact.field].add(fact.id)

    def history(self, field: str, *, type: Any = None) -> list[Fact]:
        """Every write to the field, each after those that its writer could have seen."""
        field = checks.name(field, "field")
        with self._document.lock:
            found = [layer.fields[field] for layer in self._layers() if field in layer.fields]
            return self._read(sorted((e for each in found for e in each.history), key=causal_order), type)

    def fields(self) -> list[str]:
        """The names of the fields that have a value, conflicted ones too."""
        with self._document.lock:
            return list(self._all_current())

    def facts(self, *, type: Any = None) -> dict[str, Any]:
        """The value of each field on which writers agree. conflicts() has the other fields."""
        with self._document.lock:
            agreed = {field: current for field, current in self._all_current().items() if _agree(current)}
            found = {field: current[0].value(type) for field, current in agreed.items()}
            for field, current in agreed.items():
                self._seen[field].update(entry.id for entry in current)
            return found

    def conflicts(self, *, type: Any = None) -> dict[str, list[Fact]]:
        """The values of each field on which writers disagree."""
        with self._document.lock:
            found = {f: _facts(each, type) for f, each in self._all_current().items() if not _agree(each)}
            self.mark_read(fact for facts in found.values() for fact in facts)
            return found

    def expired(self, *, type: Any = None) -> dict[str, list[Fact]]:
        """The last values of each field that has none now because they ran out."""
        with self._document.lock:
            layers = self._layers()
            last = {field: _heads(layers, field) for field in _field_names(layers)}
            return {f: _facts(each, type) for f, each in last.items() if each and not self._unexpired(each)}

    def set(
        self,
        field: str,
        value: Any,
        *,
        source: str | None = None,
        ttl: float | None = None,
        replaces: Iterable[str | Fact] | None = None,
        key: str | None = None,
    ) -> Fact:
        """Write a value. It replaces what this handle has read or written, or else just `replaces`.

        A repeat with the same `key` writes nothing, and counts as this handle having written the first.
        """
        field, data = checks.name(field, "field"), values.encode(value)
        key = None if key is None else checks.name(key, "key")
        with self._document.lock:
            layers = self._layers()
            if key is not None:
                found = [layer.fields[field] for layer in layers if field in layer.fields]
                if earlier := [entry for each in found for entry in each.keyed.get(key, ())]:
                    return self._read(earlier, None)[0]
            ids = self._seen_heads(layers, field) if replaces is None else _ids(replaces)
            return self._write_fact(layers, field, data, ids, source, ttl, key).fact(value)

    def resolve(self, field: str, value: Any, *, source: str | None = None, ttl: float | None = None) -> Fact:
        """Write a value that replaces every value this replica holds, read or not."""
        with self._document.lock:
            held = _heads(self._layers(), checks.name(field, "field"))
            return self.set(field, value, source=source, ttl=ttl, replaces=[entry.id for entry in held])

    def unset(
        self, field: str, *, source: str | None = None, replaces: Iterable[str | Fact] | None = None
    ) -> None:
        """Remove the values that this handle has read or written, or else just `replaces`."""
        field = checks.name(field, "field")
        with self._document.lock:
            layers = self._layers()
            ids = self._seen_heads(layers, field) if replaces is None else _ids(replaces)
            if ids or self._expired_ids(layers, field):
                self._write_fact(layers, field, None, ids, source, None)

    def _layers(self) -> tuple[Index, ...]:
        """The document's index, then that of the caller's edit if one is open."""
        document = self._document
        document.catch_up()
        edit = current_edit(document)
        return (document.index, edit.index) if edit else (document.index,)

    def _write(self, entry: Entry) -> None:
        if edit := current_edit(self._document):
            edit.stage(entry)
        else:
            self._document.commit((entry,), {})

    def _write_fact(
        self,
        layers: tuple[Index, ...],
        field: str,
        data: bytes | None,
        ids: list[str],
        source: str | None,
        ttl: float | None,
        key: str | None = None,
    ) -> FactEntry:
        host = self._document.host
        source = None if source is None else checks.text(source, "source", limits.EDIT_BYTES)
        ttl = None if ttl is None else checks.duration(ttl, "ttl")
        deadline = None if ttl is None else host.log_time() + ttl
        # Nobody can read an expired value, so unless any write replaced them they would pile up.
        replaces = tuple(sorted({*ids, *self._expired_ids(layers, field)}))
        id, clock = self._document.stamp()
        entry = FactEntry(
            id, clock, field, data, replaces, host.agent, host.wall_time(), source, ttl, deadline, key
        )
        self._write(entry)
        self._seen[field].add(id)
        return entry

    def _seen_heads(self, layers: tuple[Index, ...], field: str) -> list[str]:
        seen = self._seen[field]
        found = [layer.fields[field] for layer in layers if field in layer.fields]
        ids = [id for each in found for id in each.heads.keys() & seen if id not in found[-1].replaced]
        if not self._document.open_edits:  # else an id may be of a write that has yet to be committed
            seen.intersection_update(ids)
        return ids

    def _expired_ids(self, layers: tuple[Index, ...], field: str) -> list[str]:
        stored = layers[0].fields.get(field)
        return stored.expired(self._document.host.log_time()) if stored and stored.soonest < inf else []

    def _current(self, layers: tuple[Index, ...], field: str) -> list[FactEntry]:
        return self._unexpired(_heads(layers, field))

    def _all_current(self) -> dict[str, list[FactEntry]]:
        layers = self._layers()
        return {field: current for field in _field_names(layers) if (current := self._current(layers, field))}

    def _unexpired(self, entries: list[FactEntry]) -> list[FactEntry]:
        log_time = self._document.host.log_time
        return [entry for entry in entries if entry.deadline is None or entry.deadline > log_time()]

    def _read(self, entries: list[FactEntry], type: Any) -> list[Fact]:
        facts = _facts(entries, type)
        self.mark_read(facts)
        return facts


def _heads(layers: tuple[Index, ...], field: str) -> list[FactEntry]:
    return heads([layer.fields.get(field) for layer in layers])


def _field_names(layers: tuple[Index, ...]) -> list[str]:
    return sorted({field for layer in layers for field in layer.fields})


def _facts(entries: list[FactEntry], type: Any) -> list[Fact]:
    return [entry.fact(entry.value(type)) for entry in entries]


def _agree(entries: list[FactEntry]) -> bool:
    distinct = {entry.data: entry for entry in entries}
    return len(distinct) == 1 or len({values.fingerprint(entry.value()) for entry in distinct.values()}) == 1


def _ids(replaces: Iterable[str | Fact]) -> list[str]:
    if isinstance(replaces, Iterable) and not isinstance(replaces, str):
        replaces = [item.id if isinstance(item, Fact) else item for item in replaces]
    return list(checks.names(replaces, "replaces"))
