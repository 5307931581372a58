"""Records: values with versions, where a write never replaces what its author has not seen."""

from __future__ import annotations

import builtins
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from coagent import checks, fences, limits, values
from coagent.decisions import decide
from coagent.errors import InvalidValue
from coagent.fences import FenceArgument
from coagent.machine.bulk import Held
from coagent.machine.records import ABSENT, DeleteRecord, Increment, Number, Put, is_number
from coagent.machine.state import RecordRow, State
from coagent.replica.carrying import carry_value
from coagent.replica.clock import as_datetime
from coagent.replica.replica import Replica
from coagent.updates import MISSING, Updates


@dataclass(frozen=True, slots=True)
class Record:
    key: str
    value: Any
    version: int
    author: str
    time: datetime
    expires: datetime | None = None


def _record(replica: Replica, key: str, row: RecordRow, data: bytes, type: Any) -> Record:
    expires = None if row.expires is None else replica.clock.moment(row.expires)
    time = as_datetime(row.time)
    return Record(key, values.decode(data, type), row.version, row.author, time, expires)


def _unexpired(replica: Replica, row: RecordRow, fresh: bool) -> bool:
    return fresh or row.expires is None or row.expires > replica.clock.log_time()


async def read_record(replica: Replica, key: str, type: Any = None, fresh: bool = True) -> Record | None:
    """From this replica as it is. `fresh` says that it has just caught up."""

    def select(state: State) -> tuple[RecordRow | None, list[Held]]:
        row = state.records.get(key)
        return (row, [row.value]) if row and _unexpired(replica, row, fresh) else (None, [])

    row, data = await replica.reads.read(select)
    return _record(replica, key, row, data[0], type) if row else None


def check_version(version: int | None) -> int:
    return ABSENT if version is None else checks.integer(version, "version", minimum=1)


def check_lifetime(ttl: float | None) -> float | None:
    return None if ttl is None else checks.duration(ttl, "ttl")


def increment_command(
    name: str, amount: Number, maximum: Number | None, key: str | None, ttl: float | None
) -> Increment:
    for what, number in (("amount", amount), ("maximum", 0 if maximum is None else maximum)):
        if not is_number(number):
            raise InvalidValue(f"{what} must be a finite int, float or Decimal below 1e308.")
    return Increment(
        checks.name(name, "A record's key"),
        values.encode(amount),
        None if maximum is None else values.encode(maximum),
        None if key is None else checks.name(key, "key"),
        check_lifetime(ttl),
    )


class Records:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._updates = replica, Updates(replica)

    async def get(self, key: str, *, type: Any = None, fresh: bool = True) -> Record | None:
        key = checks.name(key, "A record's key")
        await self._replica.reads.catch_up(fresh)
        return await read_record(self._replica, key, type, fresh)

    async def list(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        type: Any = None,
        fresh: bool = True,
    ) -> builtins.list[Record]:
        """In order of key. For the next page, pass the last key as `after`."""
        replica, prefix = self._replica, checks.text(prefix, "prefix", limits.NAME_CHARACTERS)
        after = None if after is None else checks.name(after, "after")
        limit = None if limit is None else checks.integer(limit, "limit", minimum=0)

        def select(state: State) -> tuple[builtins.list[tuple[str, RecordRow]], builtins.list[Held]]:
            keys = state.record_keys
            first = max(bisect_left(keys, prefix), bisect_right(keys, after or ""))
            end = bisect_right(keys, prefix, key=lambda key: key[: len(prefix)])
            page = keys[first : end if limit is None else min(end, first + limit)]
            rows = [(key, row) for key in page if _unexpired(replica, row := state.records[key], fresh)]
            return rows, [row.value for _, row in rows]

        await replica.reads.catch_up(fresh)
        rows, found = await replica.reads.read(select)
        return [_record(replica, key, row, data, type) for (key, row), data in zip(rows, found, strict=True)]

    async def put(
        self,
        key: str,
        value: Any,
        *,
        version: int | None = None,
        ttl: float | None = None,
        fence: FenceArgument = None,
    ) -> Record:
        """Replace the record at `version`, or without one create it. Else raises `VersionConflict`."""
        replica, key, ttl = self._replica, checks.name(key, "A record's key"), check_lifetime(ttl)
        command = Put(key, carry_value(value), check_version(version), ttl)
        written = await decide(replica, command, fences.current(replica, fence))
        assert isinstance(written, int)
        row, now = replica.state.records.get(key), replica.state.now
        time = as_datetime(row.time) if row and row.version == written else replica.clock.moment(now)
        return Record(
            key, value, written, replica.agent, time, None if ttl is None else replica.clock.moment(now + ttl)
        )

    async def delete(self, key: str, *, version: int, fence: FenceArgument = None) -> None:
        command = DeleteRecord(
            checks.name(key, "A record's key"), checks.integer(version, "version", minimum=1)
        )
        await decide(self._replica, command, fences.current(self._replica, fence))

    async def update(
        self,
        key: str,
        fn: Callable[[Any], Any],
        *,
        default: Any = MISSING,
        type: Any = None,
        ttl: float | None = None,
        fence: FenceArgument = None,
    ) -> Any:
        """Store `fn(value)` and return it. `fn` may be called again after a race, so give it no side effects.

        Waits while someone else leases the key. The record keeps its expiry unless `ttl` is given.
        """
        if not callable(fn):
            raise InvalidValue("fn must be a function from the old value to the new.")
        key, tokens = checks.name(key, "A record's key"), fences.current(self._replica, fence)
        return await self._updates.add(key, tokens, fn, default, type, check_lifetime(ttl))

    async def increment(
        self,
        name: str,
        amount: Number = 1,
        *,
        maximum: Number | None = None,
        key: str | None = None,
        ttl: float | None = None,
        fence: FenceArgument = None,
    ) -> Any:
        """Add to a number that starts at 0, and return the total. `ttl` counts from the first increment."""
        command = increment_command(name, amount, maximum, key, ttl)
        total = await decide(self._replica, command, fences.current(self._replica, fence))
        assert isinstance(total, bytes)
        return values.decode(total)
