"""A long list of bulk values, at eight bytes each however many there are."""

from collections.abc import Iterable
from struct import Struct

from coagent.machine.bulk import Bulk, Value

_ITEM = Struct("<q")


def length(series: bytearray) -> int:
    return len(series) // _ITEM.size


def items(series: bytearray, start: int = 0, end: int | None = None) -> list[int]:
    part = series[start * _ITEM.size : None if end is None else end * _ITEM.size]
    return [held for (held,) in _ITEM.iter_unpack(part)]


def append(series: bytearray, bulk: Bulk, value: Value) -> None:
    series += _ITEM.pack(bulk.number(value))


def shared(series: bytearray, bulk: Bulk, indexes: Iterable[int]) -> bytearray:
    held = items(series)
    return bytearray(b"".join(_ITEM.pack(bulk.share(held[index])) for index in indexes))


def truncate(series: bytearray, bulk: Bulk, keep: int) -> None:
    for held in items(series, keep):
        bulk.drop(held)
    del series[keep * _ITEM.size :]
