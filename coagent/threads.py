"""Threads: ordered conversation memory that several writers share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.msgpack import Decoder, encode

from coagent import callbacks, checks, fences, values
from coagent.decisions import decide, written
from coagent.errors import InvalidValue
from coagent.fences import FenceArgument
from coagent.machine import series
from coagent.machine.bulk import Held, Value
from coagent.machine.state import State, ThreadRow
from coagent.machine.threads import Append, Summarize, Truncate
from coagent.replica.carrying import Tally, carry
from coagent.replica.clock import as_datetime
from coagent.replica.replica import Replica
from coagent.tool_turns import cut_between_turns


@dataclass(frozen=True, slots=True)
class Message:
    index: int
    value: Any
    author: str
    time: datetime


@dataclass(frozen=True, slots=True)
class Summary:
    value: Any  # as a message
    covers: int  # it stands for the messages below this index
    author: str
    time: datetime


@dataclass(frozen=True, slots=True)
class ThreadInfo:
    name: str
    length: int
    generation: int  # changes when messages are taken away, and is 0 for a thread that does not exist
    summary: Summary | None


class _Stored(Struct, array_like=True, gc=False):
    author: str
    time: float
    value: bytes


_decode = Decoder(_Stored).decode
_EMPTY = ThreadRow(bytearray(), 0)


def _store(replica: Replica, value: Any) -> Value:
    return carry(encode(_Stored(replica.agent, replica.clock.wall_time(), values.encode(value))))


def _message(index: int, data: bytes, type: Any) -> Message:
    stored = _decode(data)
    return Message(index, values.decode(stored.value, type), stored.author, as_datetime(stored.time))


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, dict) and "role" in item for item in value)
    )


def append_command(
    replica: Replica, name: str, messages: Sequence[Any], key: str | None, expect: int | None, tally: Tally
) -> Append:
    if not messages:
        raise InvalidValue("append needs at least one message.")
    if len(messages) == 1 and _is_conversation(messages[0]):
        raise InvalidValue("That list would be stored as one message. Spread it: append(*messages).")
    return Append(
        checks.name(name, "A thread's name"),
        [tally.count(_store(replica, message)) for message in messages],
        None if key is None else checks.name(key, "key"),
        None if expect is None else checks.integer(expect, "expect", minimum=0),
    )


class Thread:
    def __init__(self, replica: Replica, name: str) -> None:
        self._replica, self.name = replica, checks.name(name, "A thread's name")

    def __repr__(self) -> str:
        return f"Thread(name={self.name!r})"

    async def append(
        self, *messages: Any, key: str | None = None, expect: int | None = None, fence: FenceArgument = None
    ) -> int:
        """Add all of the messages together, and return the new length.

        With `expect`, raises `ThreadChanged` unless the thread has just that length.
        """
        command = append_command(self._replica, self.name, messages, key, expect, Tally())
        length = await decide(self._replica, command, fences.current(self._replica, fence))
        assert isinstance(length, int)
        return length

    async def _read(
        self, span: Callable[[ThreadRow, int], range], type: Any, fresh: bool, summary: bool = True
    ) -> tuple[ThreadInfo, list[Message]]:
        def select(state: State) -> tuple[tuple[int, int, int, range], list[Held]]:
            row = state.threads.get(self.name, _EMPTY)
            indexes = span(row, length := series.length(row.messages))
            held: list[Held] = [*series.items(row.messages, indexes.start, indexes.stop)]
            held += [row.summary] if summary and row.summary is not None else []
            return (length, row.generation, row.covered, indexes), held

        await self._replica.reads.catch_up(fresh)
        (length, generation, covered, indexes), found = await self._replica.reads.read(select)
        last = _message(0, found.pop(), None) if len(found) > len(indexes) else None
        info = ThreadInfo(
            self.name,
            length,
            generation,
            Summary(last.value, covered, last.author, last.time) if last else None,
        )
        return info, [_message(index, data, type) for index, data in zip(indexes, found, strict=True)]

    async def info(self, *, fresh: bool = True) -> ThreadInfo:
        return (await self._read(lambda row, length: range(0), None, fresh))[0]

    async def messages(self, last: int | None = None, *, type: Any = None, fresh: bool = True) -> list[Any]:
        """The summary, if there is one, and the messages after it. With `last`, just that many messages."""
        if last is not None:
            count = checks.integer(last, "last", minimum=0)
            return [m.value for m in await self.history(-count, type=type, fresh=fresh)] if count else []
        info, messages = await self._read(lambda row, length: range(row.covered, length), type, fresh)
        return [item.value for item in (info.summary, *messages) if item]

    async def history(
        self, start: int = 0, end: int | None = None, *, type: Any = None, fresh: bool = True
    ) -> list[Message]:
        """The original messages, with who wrote them and when. The bounds work as in a slice."""
        part = slice(checks.integer(start, "start"), None if end is None else checks.integer(end, "end"))
        return (await self._read(lambda row, length: range(length)[part], type, fresh, summary=False))[1]

    async def summarize(
        self, summarizer: Callable[[list[Any]], Any], *, keep: int = 10, fence: FenceArgument = None
    ) -> Summary | None:
        """Let `summarizer(messages)` stand in for all but the last `keep`, and return the summary in force.

        It gets any earlier summary first. The originals stay in `history`.
        """
        replica, keep = self._replica, checks.integer(keep, "keep", minimum=0)
        info, messages = await self._read(lambda row, length: range(row.covered, length), None, True)
        cut = cut_between_turns([item.value for item in messages], max(len(messages) - keep, 0))
        if not cut:
            return info.summary
        old = [item.value for item in (info.summary, *messages[:cut]) if item]
        is_chat = isinstance(old[-1], dict) and "role" in old[-1]
        summary = await callbacks.as_async(summarizer, replica.tuning.threads)(old)
        if summary is None:
            raise InvalidValue("The summarizer returned None. It must return the summary.")
        if isinstance(summary, str) and is_chat:
            summary = {"role": "user", "content": summary}  # not "system": others' words went into it
        command = Summarize(self.name, info.generation, messages[cut - 1].index + 1, _store(replica, summary))
        await decide(replica, command, fences.current(replica, fence))
        with written("The summary is stored"):
            return (await self.info(fresh=False)).summary

    async def pop(self, *, type: Any = None, fence: FenceArgument = None) -> Any:
        """Take the last message away and return it, or None if there is none."""
        while True:
            info, last = await self._read(lambda row, length: range(length)[-1:], type, True, summary=False)
            if not last:
                return None
            command = Truncate(self.name, info.length - 1, (info.generation, info.length))
            if await decide(self._replica, command, fences.current(self._replica, fence)):
                return last[0].value

    async def clear(self, *, fence: FenceArgument = None) -> None:
        await decide(self._replica, Truncate(self.name, 0), fences.current(self._replica, fence))
