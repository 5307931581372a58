import collections
import enum
import math
import os
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coagent import checks, limits
from coagent.errors import InvalidValue, LimitExceeded
from coagent.values import decode, encode, fingerprint

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)

zones = st.none() | st.sampled_from([UTC, ZoneInfo("Europe/Paris"), timezone(timedelta(hours=-3), "BRT")])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(max_size=8),
    st.binary(max_size=8),
    st.datetimes(timezones=zones),
    st.dates(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
keys = scalars | st.tuples(scalars, scalars) | st.frozensets(scalars, max_size=2)
anything = st.recursive(
    keys,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=4).map(tuple)
        | st.sets(keys, max_size=4)
        | st.dictionaries(keys, inner, max_size=4)
    ),
    max_leaves=8,
)


def exactly(value):
    if isinstance(value, dict):
        return [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exactly(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    return repr(value)


@pytest.mark.parametrize(
    "value",
    [
        3,
        {(1, 2)},
        {1: 2},
        2**64,
        -(2**63) - 1,
        {"n": 2**200},
        [True, 1, 1.0, -0.0, math.nan, math.inf],
        [(), [], set(), frozenset(), {}, "", b""],
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        [datetime.min.replace(tzinfo=timezone(timedelta(hours=5))), datetime.max, date.max, timedelta.min],
        [Decimal("1.50"), Decimal("-0"), Decimal("NaN"), UUID(int=7)],
        [list(range(16)), tuple(range(15)), dict.fromkeys(range(70_000))],
    ],
    ids=lambda value: repr(value)[:30],
)
def test_values_come_back_equal_and_of_the_same_type(value):
    assert exactly(decode(encode(value))) == exactly(value)


@quick
@given(anything)
def test_any_supported_value_comes_back(value):
    back = decode(encode([value, value]))
    assert exactly(back) == exactly([value, value])
    assert fingerprint(back[1]) == fingerprint(value)


class Moving(tzinfo):
    def utcoffset(self, when):
        return when and timedelta(hours=when.month % 2)


class Shade(enum.Enum):
    RED = "red"
    MIXED = ["red", "blue"]  # noqa: RUF012


@pytest.mark.parametrize(
    ("part", "named"),
    [
        (object(), "object"),
        (collections.OrderedDict(), "OrderedDict"),
        (collections.defaultdict(list), "defaultdict"),
        (collections.namedtuple("Pair", "a b")(1, 2), "Pair"),
        (bytearray(b"x"), "bytearray"),
        (type("Money", (int,), {})(1), "Money"),
        (int, "type"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (datetime(2026, 1, 1, tzinfo=Moving()), "Moving"),
        ({Shade.RED: 1, "red": 2}, "distinct"),
        ({Shade.MIXED}, "hashable"),
    ],
    ids=lambda item: type(item).__name__,
)
def test_a_refusal_names_the_type_and_the_place(part, named):
    with pytest.raises(InvalidValue, match=rf"value\['rows'\]\[1\]: .*{named}"):
        encode({"rows": [0, part]})
    with pytest.raises(InvalidValue):
        encode(part)


def test_a_cycle_is_refused():
    loop = []
    loop.append({"again": loop})
    with pytest.raises(InvalidValue, match="contains itself"):
        encode(loop)


def nest(value, levels, wrap=lambda inner: (inner,)):
    for _ in range(levels):
        value = wrap(value)
    return value


def test_nesting_is_limited_also_for_a_part_that_was_met_before():
    deepest = nest("x" * 40, limits.NESTING)
    assert decode(encode(deepest)) == deepest
    for value in ([deepest], [deepest[0], [deepest[0]]], nest(1, 5000, lambda inner: [inner])):
        with pytest.raises(LimitExceeded, match="nested"):
            encode(value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytes(limits.VALUE_BYTES),
        lambda: nest(0, 30, lambda inner: [inner] * 10),
        lambda: nest(0, 40, lambda inner: frozenset({(inner, 1), (inner, 2)})),
        lambda: dict.fromkeys(range(100_000), "x" * 100_000),
    ],
)
def test_size_is_limited_however_much_is_shared(make):
    with pytest.raises(LimitExceeded, match="bytes"):
        encode(make())


@quick
@given(anything, st.integers(0, 200), st.binary(max_size=4), st.integers(0, 3))
def test_damaged_bytes_give_a_storable_value_or_invalid_value(value, at, noise, cut):
    data = encode(value)
    at %= len(data)
    try:
        back = decode(data[:at] + noise + data[at + cut :])
    except InvalidValue:
        return
    assert fingerprint(decode(encode(back))) == fingerprint(back)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xc1",
        b"\x01\x01",
        b"\xc7\x00\x01",
        b"\xd4\x63\x00",
        b"\x81\x90\x01",
        b"\x91" * 5000,
        b"\xa1\xff",
    ],
    ids=lambda data: data[:4].hex(),
)
def test_malformed_bytes_are_refused(data):
    with pytest.raises(InvalidValue):
        decode(data)


def test_claimed_sizes_are_not_allocated():
    data = b"\xdd\x00\x01\x00\x00" * 500 + bytes(70_000)
    tracemalloc.start()
    with suppress(InvalidValue):
        decode(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000


def test_fingerprints_follow_equality_and_type():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    assert fingerprint({"a": 1, "b": {"c": 0.0, "d": 2}}) == fingerprint({"b": {"d": 2, "c": -0.0}, "a": 1})
    assert fingerprint([Decimal("1.50"), noon]) == fingerprint(
        [Decimal("1.5"), noon.astimezone(ZoneInfo("Asia/Tokyo"))]
    )
    distinct = [
        1,
        1.0,
        True,
        "1",
        b"1",
        Decimal(1),
        Decimal(10),
        [1],
        (1,),
        {1},
        noon,
        noon.replace(tzinfo=None),
    ]
    assert len(set(map(fingerprint, distinct))) == len(distinct)


def test_bytes_are_the_same_in_every_process_and_pydantic_is_left_alone():
    program = (
        "import sys; from coagent.values import *; value = {'tags': set('abcdefgh')};"
        "print(encode(value).hex(), fingerprint(value).hex(), 'pydantic' in sys.modules)"
    )
    value = {"tags": set("abcdefgh")}
    output = subprocess.check_output(
        [sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": "7"}
    )
    assert output.decode().split() == [encode(value).hex(), fingerprint(value).hex(), "False"]


def test_checks_return_the_checked_argument():
    assert checks.name("naïve/🌴", "key") == "naïve/🌴"
    assert type(checks.name(enum.StrEnum("Kind", "bug").bug, "key")) is str
    assert checks.names(["b", "a", "b"], "needs") == ("b", "a")
    assert checks.names("sql", "needs") == ("sql",)
    assert checks.duration(timedelta(minutes=1), "ttl") == 60.0
    assert checks.duration(0, "wait", zero=True) == 0.0
    assert checks.integer(5, "limit", minimum=5, maximum=5) == 5


@pytest.mark.parametrize(
    ("check", "value", "error"),
    [
        *[(checks.name, value, InvalidValue) for value in ("", 7, None, "\udc80")],
        (checks.name, "x" * (limits.NAME_CHARACTERS + 1), LimitExceeded),
        *[(checks.names, value, InvalidValue) for value in (None, b"ab", [""], [["a"]])],
        *[(checks.duration, value, InvalidValue) for value in (0, -1, True, "3", math.nan, math.inf)],
        (checks.duration, 10**400, LimitExceeded),
        *[(checks.integer, value, InvalidValue) for value in (True, 1.0, 2**53 + 1, -(2**53) - 1)],
    ],
    ids=lambda item: ascii(getattr(item, "__name__", item))[:14],
)
def test_checks_name_the_argument(check, value, error):
    with pytest.raises(error, match="the_argument"):
        check(value, "the_argument")
