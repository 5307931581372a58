"""What `ws.watch` yields."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from coagent.errors import InvalidValue
from coagent.machine.command import Kind
from coagent.replica.clock import as_datetime
from coagent.replica.replica import Replica


@dataclass(frozen=True, slots=True)
class Event:
    kind: Kind
    name: str  # the task's id, the record's key, and so on
    action: str  # for a task, its new status, or else what happened, such as "added" or "attempt_lost"
    author: str | None  # None when time alone caused it
    time: datetime
    cursor: int  # pass it as `after` to go on from here


async def watch(replica: Replica, after: int) -> AsyncGenerator[Event, None]:
    if after > replica.state.cursor:
        await replica.reads.catch_up()
        if after > replica.state.cursor:
            raise InvalidValue(
                f"Cursor {after} is not from this workspace, whose last is {replica.state.cursor}."
            )
    async with aclosing(replica.feed.follow(after)) as entries:
        async for entry in entries:
            time = as_datetime(entry.time)
            for index, change in enumerate(entry.changes):
                if (cursor := entry.start + index + 1) > after:
                    author = change.author or (None if index < entry.timed else entry.agent)
                    yield Event(change.kind, change.name, change.action, author, time, cursor)
