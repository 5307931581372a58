"""A thread as indexed turns, kept between calls so that a new message costs only its own indexing."""

from __future__ import annotations

import asyncio
import re
from bisect import bisect_left
from dataclasses import dataclass

from coagent.context.index import Index
from coagent.context.items import ChatMessage, Item
from coagent.context.messages import chat_messages, spelled_out, tool_calls
from coagent.context.request import Corpus
from coagent.threads import Message, Thread, ThreadInfo

_BATCH = 500  # messages indexed between two turns of the event loop
_UNNAMED = re.compile(r"agent-\d+")
_SPEAKER = re.compile(r"(?:\[[^\]\n]{1,40}\] ?)?([^\W\d][\w.-]*(?: [\w.-]+){0,2}): ")


@dataclass(slots=True, eq=False)
class _Turn:
    parts: list[tuple[ChatMessage, Message]]
    awaited: list[str]  # the ids of its tool calls that have no result yet


class Transcript:
    def __init__(self, name: str, slot: int, agent: str) -> None:
        self.source, self.slot, self._agent = f"thread {name}", slot, agent
        self._lock = asyncio.Lock()
        self._reset(None)

    def _reset(self, generation: int | None) -> None:
        self._generation = generation
        self._last: Message | None = None
        self._turns: list[Item] = []
        self._index = Index()
        self._open: dict[
            str, _Turn
        ] = {}  # ids are reused, so a result belongs to the newest call with its id
        self._unpaired: set[int] = set()

    async def read(self, thread: Thread) -> tuple[ThreadInfo, Corpus, list[int]]:
        """The thread as it is now, and the indexes of its calls and results that lack their other half."""
        async with self._lock:
            info = await thread.info()
            while not await self._catch_up(thread, info):
                info = await thread.info()
                self._reset(info.generation)
            covered = info.summary.covers if info.summary else 0
            summarized = bisect_left(self._turns, covered, key=lambda turn: turn.indexes[-1])
            return info, Corpus(self._turns.copy(), self._index, True, summarized), sorted(self._unpaired)

    async def _catch_up(self, thread: Thread, info: ThreadInfo) -> bool:
        if info.generation != self._generation:
            self._reset(info.generation)
        last = self._last
        found = await thread.history(last.index if last else 0, info.length)
        # Another workspace may have a thread of this name and generation.
        if last and not (found and (found[0].time, found[0].author) == (last.time, last.author)):
            return False
        new = found[1:] if last else found
        if new and (await thread.info()).generation != info.generation:
            return False
        for start in range(0, len(new), _BATCH):
            self._add(new[start : start + _BATCH])
            await asyncio.sleep(0)
        return True

    def _add(self, messages: list[Message]) -> None:
        known = len(self._turns)
        for stored in messages:
            for message in chat_messages(stored.value):
                self._place(message, stored)
        added = self._turns[known:]
        self._index.extend([turn.text for turn in added], [_speaker(turn.messages[0]) for turn in added])
        self._last = messages[-1]

    def _place(self, message: ChatMessage, stored: Message) -> None:
        self._unpaired.add(stored.index)
        if message["role"] != "tool":
            turn = _Turn([(message, stored)], [call["id"] for call in tool_calls(message)])
            self._open.update(dict.fromkeys(turn.awaited, turn))
        elif (id := message["tool_call_id"]) in self._open:
            turn = self._open[id]
            turn.parts.append((message, stored))
            turn.awaited.remove(id)
            if id not in turn.awaited:
                del self._open[id]
        else:
            return
        if not turn.awaited:
            self._turns.append(self._item(turn))
            self._unpaired.difference_update(self._turns[-1].indexes)

    def _item(self, turn: _Turn) -> Item:
        messages, stored = zip(*turn.parts, strict=True)
        return Item(
            "turn",
            self.source,
            span(stored[0].index, stored[-1].index),
            "\n".join(map(spelled_out, messages)),
            time=stored[-1].time,
            place=(self.slot, len(self._turns)),
            messages=messages,
            indexes=tuple(each.index for each in stored),
            others=tuple(None if self._is_me(each.author) else each.author for each in stored),
        )

    def _is_me(self, author: str) -> bool:
        # An agent without a name gets a new label at each start, and must still know its own conversation.
        return author == self._agent or all(map(_UNNAMED.fullmatch, (author, self._agent)))


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def _speaker(message: ChatMessage) -> str:
    """The message's `name`, or the "Name: " that it starts with."""
    opening = _SPEAKER.match(message["content"] or "")
    return str(message.get("name") or (opening[1] if opening else "")).casefold()
