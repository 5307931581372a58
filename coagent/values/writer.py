"""From values to bytes."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from inspect import isawaitable
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec.msgpack import Ext

from coagent import limits, schemas
from coagent.errors import CoagentError, InvalidValue, LimitExceeded
from coagent.values.reader import decode
from coagent.values.tags import COLLECTIONS, MICROSECOND, Tag, pack

_MARKERS = {kind: pack(Ext(int(tag), b"")) for tag, kind in COLLECTIONS.items()}
_FIXED_SIZE = frozenset({type(None), bool, int, float})
_SHORT = 65_536


def encode(value: Any) -> bytes:
    """The bytes of a value. What would not come back as it is raises InvalidValue."""
    if _is_simple(value):
        try:
            return pack(value)
        except (OverflowError, UnicodeEncodeError):
            pass  # the writer stores a big int, and says where a lone surrogate is
    return Writer().whole(value)


def fingerprint(value: Any) -> bytes:
    """A hash that equal values of the same types share, in every process."""
    return hashlib.sha256(Writer(canonical=True, verify=False).whole(value)).digest()


def _is_simple(value: Any) -> bool:
    kind = type(value)
    if kind is dict and len(value) <= 32:
        for key, item in value.items():
            if type(key) is not str or len(key) > _SHORT:
                return False
            if type(item) not in _FIXED_SIZE and (type(item) is not str or len(item) > _SHORT):
                return False
        return True
    return kind in _FIXED_SIZE or (kind is str and len(value) <= _SHORT)


class _Refusal(Exception):
    """Gathers the way to the offending part as it leaves the writer."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[Any] = []


class Writer:
    def __init__(self, *, canonical: bool = False, verify: bool = True) -> None:
        self.canonical, self.verify = canonical, verify
        self.out = bytearray()
        self.room = limits.VALUE_BYTES
        self.in_pydantic = self.in_key = False
        self.converted_key = False  # some key or member is stored as another type
        self.borrowed = False  # the current model has a part in Pydantic's JSON form
        self.open: set[int] = set()
        # Shared references are copied, not walked again, so a "billion laughs" meets the limit at once.
        self.written: dict[tuple[int, bool, bool], tuple[Any, int, bytearray, int, int]] = {}

    def whole(self, value: Any) -> bytes:
        try:
            self.write(value, 0)
        except _Refusal as refusal:
            where = "".join(f"[{step!r:.60}]" for step in reversed(refusal.path))
            raise InvalidValue(f"Cannot store value{where}: {refusal.problem}.") from None
        except RecursionError:
            raise LimitExceeded("The value is nested too deeply for what is left of the stack.") from None
        self.need(0)
        return bytes(self.out)

    def need(self, size: int) -> None:
        if len(self.out) + size > self.room:
            raise LimitExceeded(
                f"The value takes more than the limit of {limits.VALUE_BYTES:,} bytes. "
                "Split it, or store it as an artifact."
            )

    def write(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is str or kind is bytes:
            self.need(len(value))
            try:
                self.out += pack(value)
            except UnicodeEncodeError as error:
                raise _Refusal(f"the str has a lone surrogate at index {error.start}") from None
        elif kind is float and self.canonical:
            self.out += pack(value + 0.0 if value == value else float("nan"))
        elif kind in _FIXED_SIZE and (kind is not int or -(2**63) <= value < 2**64):
            self.out += pack(value)
        elif kind is dict or kind is list or kind in _MARKERS:
            self.nested(value, depth)
        elif extension := _extension(value, self.canonical):
            self.need(len(extension[1]))
            self.out += pack(Ext(int(extension[0]), extension[1]))
        elif isinstance(value, Enum):
            self.converted_key |= self.in_key
            self.write(value.value, depth)
        elif schemas.is_model(kind):
            self.nested(value, depth)
        elif self.in_pydantic and (plain := schemas.pydantic_plain(value)) is not None:
            self.converted_key |= self.in_key
            self.borrowed = True
            self.write(plain, depth)
        else:
            raise _Refusal(f"{kind.__qualname__} is not a type that can be stored. {_remedy(value)}")

    def nested(self, value: Any, depth: int) -> None:
        identity, start = id(value), len(self.out)
        place = identity, self.in_key, self.in_pydantic
        known = self.written.get(place)
        if known and depth <= known[1]:
            self.need(known[4] - known[3])
            self.out += known[2][known[3] : known[4]]
            return
        if identity in self.open:
            raise _Refusal(f"the {type(value).__qualname__} contains itself")
        if depth >= limits.NESTING:
            raise LimitExceeded(f"The value is nested deeper than the limit of {limits.NESTING} levels.")
        self.open.add(identity)
        if type(value) is dict:
            self.mapping(value, depth + 1)
        elif type(value) is list or type(value) in _MARKERS:
            self.array(value, depth + 1)
        else:
            self.model(value, depth)
        self.open.remove(identity)
        self.need(0)
        if len(self.out) - start > 32:
            self.written[place] = (value, depth, self.out, start, len(self.out))

    def header(self, size: int, short: int, long: int) -> None:
        self.need(size)
        if size < 16:
            self.out.append(short | size)
        elif size < 65_536:
            self.out += bytes([long]) + size.to_bytes(2)
        else:
            self.out += bytes([long + 1]) + size.to_bytes(4)

    def array(self, items: Any, depth: int) -> None:
        kind = type(items)
        marker = _MARKERS.get(set if self.canonical and kind is frozenset else kind, b"")
        self.header(len(items) + bool(marker), 0x90, 0xDC)
        self.out += marker
        if kind is set or kind is frozenset:
            self.out += b"".join(sorted(self.keys(items, depth)))
            return
        for index, item in enumerate(items):
            try:
                self.write(item, depth)
            except _Refusal as refusal:
                refusal.path.append(index)
                raise

    def mapping(self, items: dict[Any, Any], depth: int) -> None:
        self.header(len(items), 0x80, 0xDE)
        pairs: Any = zip(self.keys(items, depth), items.items(), strict=True)
        for packed, (key, item) in sorted(pairs, key=lambda pair: pair[0]) if self.canonical else pairs:
            self.out += packed
            try:
                self.write(item, depth)
            except _Refusal as refusal:
                refusal.path.append(key)
                raise

    def keys(self, keys: Collection[Any], depth: int) -> list[bytes]:
        """Dict keys or set members, each on its own, so that they can be sorted."""
        before = self.out, self.room, self.in_key
        self.room -= len(self.out)
        self.in_key, packed = True, []
        for key in keys:
            if type(key) is str and key.isascii() and len(key) <= self.room:
                packed.append(pack(key))
            else:
                self.out = bytearray()
                self.write(key, depth)
                packed.append(bytes(self.out))
            self.room -= len(packed[-1])
        self.out, self.room, self.in_key = before
        if self.converted_key and not self.in_key:
            _check_distinct(packed)
        return packed

    def model(self, value: Any, depth: int) -> None:
        kind, start = type(value), len(self.out)
        if self.in_key:
            raise _Refusal(f"a {kind.__qualname__} is stored as a dict, which cannot be a key or be in a set")
        before = self.verify, self.in_pydantic
        self.borrowed &= not self.verify
        self.verify, self.in_pydantic = False, schemas.is_pydantic(kind)
        plain = schemas.plain(value)
        if schemas.is_root_model(kind):
            self.write(plain, depth + 1)
        else:
            self.mapping(plain, depth + 1)
        self.verify, self.in_pydantic = before
        if self.verify:
            _check_round_trip(bytes(self.out[start:]), value, compare_objects=self.borrowed)


def _check_distinct(keys: list[bytes]) -> None:
    try:
        distinct = len({decode(key) for key in keys}) == len(keys)
    except (TypeError, InvalidValue):
        distinct = False
    if not distinct:
        raise _Refusal("as plain data, its keys or members are not all hashable and distinct")


def _check_round_trip(data: bytes, value: Any, *, compare_objects: bool) -> None:
    """Validators and constructors are the user's code: only running them shows what would come back."""
    kind = type(value)
    try:
        rebuilt = decode(data, kind)
        again = Writer(verify=False).whole(rebuilt)
    except CoagentError as error:
        raise _Refusal(f"the {kind.__qualname__} could not be read back. {str(error).rstrip('.')}") from None
    if (compare_objects and rebuilt != value) or (again != data and not _same(decode(data), decode(again))):
        raise _Refusal(
            f"the {kind.__qualname__} would come back changed. Check its annotations and validators"
        )


def _same(one: Any, other: Any) -> bool:
    if type(one) is type(other) is dict:
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return bool(one == other) or fingerprint(one) == fingerprint(other)


def _remedy(value: Any) -> str:
    if isawaitable(value):
        return "Put `await` before the call that made it"
    for base in (dict, list, tuple, set, str, int, float, bytes, datetime):
        if isinstance(value, base):
            return f"Convert it to a plain {base.__name__}"
    if isinstance(value, bytearray | memoryview):
        return "Convert it to bytes"
    return "Use plain data, a dataclass or a Pydantic model"


def _extension(value: Any, canonical: bool) -> tuple[Tag, bytes] | None:
    kind = type(value)
    if kind is int:
        return Tag.BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True)
    if kind is datetime:
        return Tag.DATETIME, pack(_datetime_parts(value, canonical))
    if kind is date:
        return Tag.DATE, pack(value.toordinal())
    if kind is timedelta:
        return Tag.TIMEDELTA, pack([value.days, value.seconds, value.microseconds])
    if kind is Decimal:
        return Tag.DECIMAL, str(_without_trailing_zeros(value) if canonical else value).encode()
    if kind is UUID:
        return Tag.UUID, value.bytes
    return None


def _without_trailing_zeros(value: Decimal) -> Decimal:
    # Decimal.normalize() would round to the precision of the caller's context.
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return value
    kept = tuple(bytes(digits).rstrip(b"\0"))
    return Decimal((sign, kept, exponent + len(digits) - len(kept))) if kept else Decimal(0)


def _datetime_parts(value: datetime, canonical: bool) -> list[Any]:
    zone = value.tzinfo
    clock = (value.replace(tzinfo=None) - datetime.min) // MICROSECOND
    if canonical:
        offset = value.utcoffset()
        return [clock] if offset is None else [clock - offset // MICROSECOND, 0]
    if zone is None:
        return [clock, value.fold]
    if isinstance(zone, ZoneInfo) and zone.key:
        return [clock, value.fold, zone.key]
    if (offset := zone.utcoffset(None)) is None:
        raise _Refusal(f"its time zone is a {type(zone).__qualname__}. Use ZoneInfo or datetime.timezone")
    named = type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None)
    return [clock, value.fold, offset // MICROSECOND, *([zone.tzname(None)] if named else [])]
