"""The msgpack extensions of the stored format."""

from __future__ import annotations

from datetime import timedelta
from enum import IntEnum

from msgspec.msgpack import Encoder


class Tag(IntEnum):
    TUPLE = 1
    SET = 2
    FROZENSET = 3
    BIG_INT = 4
    DATETIME = 5
    DATE = 6
    TIMEDELTA = 7
    DECIMAL = 8
    UUID = 9


pack = Encoder().encode
COLLECTIONS: dict[int, type] = {Tag.TUPLE: tuple, Tag.SET: set, Tag.FROZENSET: frozenset}
MICROSECOND = timedelta(microseconds=1)

VERSION_KEY = "__version__"  # in the dict of a model or dataclass
