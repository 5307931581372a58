"""One call's arguments and working state, which every stage gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from coagent.context.index import Index
from coagent.context.items import Entry, Item


@dataclass(frozen=True, slots=True)
class Corpus:
    """Items that are searched together: the turns of one thread, or everything that is not a turn."""

    items: Sequence[Item]
    index: Index
    is_thread: bool = False
    summarized: int = 0  # how many of the first turns a summary stands in for


@dataclass(slots=True)
class Request:
    query: str
    system: str | None
    budget: int
    count_tokens: Callable[[str], int]
    message_tokens: int
    memory_share: float
    latest_share: float
    memory_half_life: float
    conversation_half_life: float
    refresh: Callable[..., Any] | None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    corpora: list[Corpus] = field(default_factory=list)
    threads: dict[str, Corpus] = field(default_factory=dict)  # by source; the last is the conversation
    dropped: dict[tuple[int, int], Entry] = field(default_factory=dict)  # by place
    shown: list[Item] = field(default_factory=list)

    def drop(self, item: Item, reason: str) -> None:
        """Say why a stage leaves this item out."""
        self.dropped[item.place] = Entry.of(item, reason)

    def show(self, item: Item) -> None:
        """Say that the context holds this item, so that its facts count as read."""
        self.shown.append(item)

    @property
    def conversation(self) -> Sequence[Item]:
        """The turns of the last thread among the sources that no summary stands in for."""
        for corpus in reversed(self.threads.values()):
            return corpus.items[corpus.summarized :]
        return ()


def last_asked(turns: Sequence[Item]) -> Item | None:
    """The user's last message, unless it is long past."""
    return next((turn for turn in reversed(turns[-500:]) if turn.messages[0]["role"] == "user"), None)
