"""From bytes to values."""

from __future__ import annotations

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack

from coagent import schemas
from coagent.errors import InvalidValue
from coagent.values.tags import COLLECTIONS, MICROSECOND, Tag


def decode(data: bytes, type: Any = None) -> Any:
    """The value in `data`: plain data, or an instance of `type`."""
    try:
        plain = read(data)
    except Exception as error:
        raise InvalidValue(f"The stored value cannot be read: {str(error) or 'it is damaged'}.") from error
    return plain if type is None else schemas.build(plain, type)


def _datetime(clock: int, fold: int, zone: str | int | None = None, *name: str) -> datetime:
    naive = (datetime.min + clock * MICROSECOND).replace(fold=fold)
    if zone is None:
        return naive
    if isinstance(zone, str):
        return naive.replace(tzinfo=ZoneInfo(zone))
    return naive.replace(tzinfo=timezone(zone * MICROSECOND, *name) if zone or name else UTC)


class _HasExtensions(Exception):
    pass


def _stop_at_extension(tag: int, data: bytes) -> None:
    raise _HasExtensions


def read(data: bytes) -> Any:
    if len(data) > 512:
        # msgpack allocates an array at its claimed size, so first see that every claim is met.
        scanner = msgpack.Unpacker(max_buffer_size=len(data))
        scanner.feed(data)
        scanner.skip()
    try:
        return msgpack.unpackb(data, ext_hook=_stop_at_extension, strict_map_key=False, timestamp=2)
    except _HasExtensions:
        return _Reader().whole(data)


class _Reader:
    def __init__(self) -> None:
        self.stray_markers = 0

    def whole(self, data: bytes) -> Any:
        value = msgpack.unpackb(
            data, ext_hook=self.extension, list_hook=self.array, strict_map_key=False, timestamp=2
        )
        if self.stray_markers:
            raise ValueError("it is damaged")
        return value

    def array(self, items: list[Any]) -> Any:
        if items and type(items[0]) is type:
            self.stray_markers -= 1
            return items[0](items[1:])
        return items

    def extension(self, tag: int, data: bytes) -> Any:
        match tag:
            case Tag.BIG_INT:
                return int.from_bytes(data, signed=True)
            case Tag.DATETIME:
                return _datetime(*msgpack.unpackb(data, max_array_len=4))
            case Tag.DATE:
                return date.fromordinal(msgpack.unpackb(data, max_array_len=0))
            case Tag.TIMEDELTA:
                return timedelta(*msgpack.unpackb(data, max_array_len=3))
            case Tag.DECIMAL:
                return Decimal(data.decode())
            case Tag.UUID:
                return UUID(bytes=data)
        self.stray_markers += 1
        return COLLECTIONS[tag]
