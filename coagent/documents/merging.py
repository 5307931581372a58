"""What compaction does to a document."""

from collections.abc import Sequence
from typing import NamedTuple

from coagent.documents.crdt import Crdt
from coagent.documents.entries import ERASED, FactEntry, pack, unpack


class Merged(NamedTuple):
    update: bytes
    expires: float | None  # when the next of its facts does


def merge(updates: Sequence[bytes], now: float, client: int) -> Merged:
    """One update for these, which are in log order, without deleted text or the values of expired facts."""
    deadlines: list[float] = []

    def erase_expired(packed: bytes) -> bytes:
        entries, changed = unpack(packed), False
        for entry in entries:
            if isinstance(entry, FactEntry) and entry.deadline is not None and entry.data:
                if entry.deadline <= now:
                    entry.data, changed = ERASED, True
                else:
                    deadlines.append(entry.deadline)
        return pack(entries) if changed else packed

    return Merged(Crdt(client).merged(updates, erase_expired), min(deadlines, default=None))
