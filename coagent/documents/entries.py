"""What a document stores for each write, and what users see of it. An entry never changes."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

import msgspec

from coagent import values

ERASED = b""  # in place of an expired value


@dataclass(frozen=True, slots=True)
class Fact:
    id: str
    value: Any
    author: str
    time: datetime
    source: str | None = None
    expires: datetime | None = None
    field: str = ""
    removed: bool = False  # in a history, marks an unset()


@dataclass(frozen=True, slots=True)
class Note:
    id: str
    text: str
    author: str
    time: datetime


@dataclass(frozen=True, slots=True)
class InitialFact:
    """A fact that a document has without any update, such as the title on a task's card."""

    value: Any
    author: str
    time: datetime | float


class Stamped(msgspec.Struct, array_like=True, gc=False):
    id: str
    clock: int  # logical: higher than that of every entry which the writer's replica held


class FactEntry(Stamped, tag=1):
    field: str
    data: bytes | None  # None for an unset()
    replaces: tuple[str, ...]
    author: str
    time: float
    source: str | None = None
    ttl: float | None = None
    deadline: float | None = None  # in log time
    key: str | None = None

    def fact(self, value: Any) -> Fact:
        expires = None if self.ttl is None else datetime.fromtimestamp(self.time + self.ttl, UTC)
        time = datetime.fromtimestamp(self.time, UTC)
        return Fact(self.id, value, self.author, time, self.source, expires, self.field, self.data is None)

    def value(self, type: Any = None) -> Any:
        return values.decode(self.data, type) if self.data else None


class NoteEntry(Stamped, tag=2):
    text: str
    author: str
    time: float
    key: str | None

    def note(self) -> Note:
        return Note(self.id, self.text, self.author, datetime.fromtimestamp(self.time, UTC))


class MemberEntry(Stamped, tag=3):
    name: str
    member: bytes  # its fingerprint
    data: bytes | None  # None for a discard()
    replaces: tuple[str, ...]


class CountEntry(Stamped, tag=4):
    name: str
    amount: bytes
    key: str | None


Entry = FactEntry | NoteEntry | MemberEntry | CountEntry

causal_order = attrgetter("clock", "id")
pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(list[Entry]).decode
