"""The pycrdt document: one map of uniquely keyed entries, and a root text for each name.

Transactions, subscriptions and events belong to the thread that made them, even for being freed. So none
outlives the call that made it, and a document can be used, and collected, in any thread. This uses
pycrdt's native classes: its Python wrappers cost several times as much as the write itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

_ENTRIES = "entries"
_TEXT = "text:"


class Splice(NamedTuple):
    """A change to a text. Like pycrdt, it counts UTF-8 bytes."""

    start: int
    removed: int
    inserted: str


class Crdt:
    def __init__(self, client: int) -> None:
        from pycrdt._pycrdt import Doc

        self._doc: Any = Doc(client, False, "")
        self._texts: dict[str, Any] = {}
        self._entries = self._transact(self._doc.get_or_insert_map, _ENTRIES)

    def _transact(self, action: Any, *arguments: Any) -> Any:
        transaction = self._doc.create_transaction()
        try:
            result = action(transaction, *arguments)
            transaction.commit()
            return result
        finally:
            transaction.drop()
            del transaction  # or a traceback could carry it to another thread

    def _text(self, name: str) -> Any:
        if name not in self._texts:
            self._texts[name] = self._transact(self._doc.get_or_insert_text, _TEXT + name)
        return self._texts[name]

    def read(self, name: str) -> str:
        content: str = self._transact(self._text(name).get_string)
        return content

    def size(self, name: str) -> int:
        size: int = self._transact(self._text(name).len)
        return size

    def text_names(self) -> list[str]:
        return [root.removeprefix(_TEXT) for root in self._transact(self._doc.roots) if root != _ENTRIES]

    def write(self, key: str, entries: bytes | None, texts: Mapping[str, Sequence[Splice]]) -> bytes:
        """Make one change, and return its update."""
        for name in texts:
            self._text(name)
        updates: list[bytes] = []
        subscription = self._doc.observe(lambda event: updates.append(event.update))
        try:
            self._transact(self._write, key, entries, texts)
        finally:
            subscription.drop()
            del subscription
        return updates[0]

    def _write(
        self, transaction: Any, key: str, entries: bytes | None, texts: Mapping[str, Sequence[Splice]]
    ) -> None:
        if entries is not None:
            self._entries.insert(transaction, key, entries)
        for name, splices in texts.items():
            text = self._texts[name]
            for start, removed, inserted in splices:
                if removed:
                    text.remove_range(transaction, start, removed)
                if inserted:
                    text.insert(transaction, start, inserted)

    def apply(
        self, updates: Iterable[bytes], watched: Iterable[str]
    ) -> tuple[dict[str, bytes], dict[str, list[Splice]]]:
        """Apply updates. Returns the entries that are new, and the changes to the watched texts."""
        added: dict[str, bytes] = {}
        changes: dict[str, list[Splice]] = {name: [] for name in watched}
        subscriptions = [self._text(name).observe(partial(_note_splices, changes[name])) for name in changes]
        subscriptions.append(self._entries.observe(partial(_note_entries, added)))
        try:
            self._transact(self._apply, updates)
        finally:
            while subscriptions:
                subscriptions.pop().drop()
        return added, changes

    def merged(self, updates: Sequence[bytes], rewrite: Callable[[bytes], bytes]) -> bytes:
        from pycrdt import get_update, merge_updates

        for key, entries in self.apply(updates, ())[0].items():
            if (rewritten := rewrite(entries)) != entries:
                self._transact(self._entries.insert, key, rewritten)
        applied = self._transact(self._doc.get_update, b"\0")
        # A Doc leaves out changes that wait for an update which is not among these, so add them back.
        # merge_updates takes quadratic time in the number of its arguments.
        parts = list(updates) or [applied]
        while len(parts) > 1:
            parts = [merge_updates(*parts[at : at + 32]) for at in range(0, len(parts), 32)]
        return merge_updates(applied, get_update(parts[0], self._transact(self._doc.get_state)))

    def _apply(self, transaction: Any, updates: Iterable[bytes]) -> None:
        for update in updates:
            self._doc.apply_update(transaction, update)


def _note_entries(added: dict[str, bytes], event: Any) -> None:
    # A key changes only when compaction erases an expired value, which is no news to one who has it.
    added |= {key: change["newValue"] for key, change in event.keys.items() if change["action"] == "add"}


def _note_splices(splices: list[Splice], event: Any) -> None:
    at = 0
    for step in event.delta:
        at += step.get("retain", 0)
        if "retain" not in step:
            splices.append(Splice(at, step.get("delete", 0), step.get("insert", "")))
            at += len(splices[-1].inserted.encode())
