"""What goes into a context, what passes between its stages, and what comes out."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol, Self, runtime_checkable

import msgspec

from coagent.documents import Case, Fact

ChatMessage = dict[str, Any]
Kind = Literal[
    "task", "attempt", "input", "conflict", "fact", "expired", "record", "set", "counter", "text", "note",
    "string", "passage", "summary", "turn",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Passage:
    """Outside knowledge. Without `fetched`, it counts as fetched when the retriever returned it."""

    text: str
    source: str
    fetched: datetime | None = None


@runtime_checkable
class Retriever(Protocol):
    def retrieve(self, query: str) -> Iterable[Passage] | Awaitable[Iterable[Passage]]:
        """The passages for this query, best first."""


class Item(msgspec.Struct, frozen=True):
    """What stays or goes as one: a fact, a note, a message, or a tool call with its results."""

    kind: Kind
    source: str  # such as "case ticket-7"
    key: str  # such as a field's name or a message's index
    text: str
    label: str = ""  # goes before the text: whose it is, or what
    time: datetime | None = None
    place: tuple[int, int] = (0, 0)  # which source, and where in it: the item's identity, and its order
    score: float = 0.0
    reason: str = ""
    pinned: bool = False
    shorten: Callable[[Item, int], Item] | None = None  # gives the item cut to about that many characters
    cut: bool = False

    messages: tuple[ChatMessage, ...] = ()  # of a turn
    indexes: tuple[int, ...] = ()  # of those messages in their thread
    others: tuple[str | None, ...] = ()  # the author of each that another agent wrote

    case: Case | None = None
    facts: tuple[Fact, ...] = ()

    @property
    def searchable(self) -> str:
        """A note's label is only its author and date."""
        return f"{self.label} {self.text}" if self.label and self.kind != "note" else self.text

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


@dataclass(frozen=True, slots=True)
class Entry:
    """Why something is in a context, or is not. For a run of messages, `key` is "first-last"."""

    kind: Kind
    source: str
    key: str
    reason: str
    score: float = 0.0
    cut: bool = False

    @classmethod
    def of(cls, item: Item, reason: str) -> Entry:
        return cls(item.kind, item.source, item.key, reason, item.score, item.cut)


@dataclass(frozen=True, slots=True)
class Context:
    """One prompt in two forms, each within the budget. `tokens` counts the larger."""

    messages: list[ChatMessage]
    text: str = field(repr=False)
    tokens: int
    included: list[Entry] = field(repr=False)
    dropped: list[Entry] = field(repr=False)

    def __str__(self) -> str:
        return self.text
