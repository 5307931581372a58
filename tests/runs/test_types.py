"""A result comes back as what it was, on the first pass and on resume, or is refused."""

import enum
import functools
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, Optional, Self, TypedDict, TypeVar

import pytest
from pydantic import BaseModel

from coagent import InvalidValue

T = TypeVar("T")


class Plan(BaseModel):
    day: date


class LongPlan(Plan):
    nights: int


class Draft(BaseModel):
    day: date


class Size(enum.Enum):
    BIG = "big"


class Row(TypedDict):
    plan: Plan


PLAN = Plan(day=date(2030, 1, 2))


@dataclass
class Planner:
    city: str

    def __call__(self) -> Plan:
        return PLAN

    async def method(self, city="Oslo") -> Plan:
        return PLAN

    def later(self) -> Awaitable[Plan]:
        return self.method()

    def copy(self) -> Self:
        return self

    @classmethod
    def make(cls) -> "Planner":
        return cls("Oslo")


def returning(value, *annotation):
    def function():
        return value

    function.__annotations__ = {"return": annotation[0]} if annotation else {}
    return function


def postponed():
    names = {"Plan": Plan, "PLAN": PLAN}
    exec("from __future__ import annotations\ndef f(x: Unimported = 0) -> list[Plan]: return [PLAN]", names)
    return names["f"]


def local(quoted):
    @dataclass
    class Local:
        n: int

    return returning(Local(1), "Local" if quoted else Local), Local(1)


def annotated(value, *annotation):
    return returning(value, *annotation), value


KEPT = {
    "none": annotated({"a": (1, 2.0, {b"x"})}),
    "None": annotated(None, None),
    "'None'": annotated(None, "None"),
    "Any": annotated({"a": (1,)}, Any),
    "object": annotated([1], object),
    "dict": annotated({1: date(2030, 1, 2)}, dict),
    "dict[str, Any]": annotated({"a": (1,)}, dict[str, Any]),
    "model": annotated(PLAN, Plan),
    "list[model]": annotated([PLAN], list[Plan]),
    "tuple[model, int]": annotated((PLAN, 1), tuple[Plan, int]),
    "TypedDict": annotated({"plan": PLAN}, Row),
    "Literal": annotated("yes", Literal["yes", "no"]),
    "Optional": annotated(PLAN, Optional[Plan]),  # noqa: UP045
    "Optional, None": annotated(None, Plan | None),
    "Annotated": annotated(PLAN, Annotated[Plan, "note"]),
    "enum": annotated(Size.BIG, Size),
    "TypeVar": annotated([1], T),
    "plain data against its annotation": annotated(None, Plan),
    "nan": annotated([float("nan")]),
    "postponed": (postponed(), [PLAN]),
    "local class": local(quoted=False),
    "method": (Planner("Oslo").method, PLAN),
    "classmethod": (Planner.make, Planner("Oslo")),
    "callable object": (Planner("Oslo"), PLAN),
    "Awaitable": (Planner("Oslo").later, PLAN),
    "partial": (functools.partial(Planner("Oslo").method, city="Rome"), PLAN),
    "decorated": (functools.cache(returning(PLAN, Plan)), PLAN),
    "class": (functools.partial(Planner, "Oslo"), Planner("Oslo")),
    "lambda": (lambda: (1, "a"), (1, "a")),
    "builtin": ("a b".split, ["a", "b"]),
}
DOUBTFUL = {
    "none": annotated(PLAN),
    "lambda": (lambda: [PLAN], [PLAN]),
    "Any": annotated(PLAN, Any),
    "dict": annotated({"plan": PLAN}, dict),
    "dict[str, Any]": annotated({"plan": PLAN}, dict[str, Any]),
    "list": annotated([PLAN], list),
    "TypeVar": annotated(PLAN, T),
    "Self": (Planner("Oslo").copy, Planner("Oslo")),
    "subclass": annotated(LongPlan(day=PLAN.day, nights=2), Plan),
    "look-alike in a union": annotated(Draft(day=PLAN.day), Plan | Draft),
    "set of enums": annotated({Size.BIG}),
    "postponed local class": local(quoted=True),
    "partly typed": annotated((PLAN, PLAN), tuple[Plan, Any]),
    "another model": annotated(Draft(day=PLAN.day), Plan),
}
REFUSED = object()


async def two_passes(ws, kind, function, **options):
    results = []
    for _ in range(2):
        async with ws.run("r") as run:
            try:
                results.append(await getattr(run, kind)("s", function, **options))
            except InvalidValue as error:
                assert "'s' in run 'r'" in str(error)
                results.append(REFUSED)
    return results


@pytest.mark.parametrize("kind", ["step", "effect"])
@pytest.mark.parametrize("case", KEPT)
async def test_a_result_comes_back_as_its_type(ws, kind, case):
    function, value = KEPT[case]

    assert repr(await two_passes(ws, kind, function)) == repr([value, value])


@pytest.mark.parametrize("kind", ["step", "effect"])
@pytest.mark.parametrize("case", DOUBTFUL)
async def test_a_result_never_comes_back_as_something_else(ws, kind, case):
    function, value = DOUBTFUL[case]

    assert repr(await two_passes(ws, kind, function)) in (repr([value, value]), repr([REFUSED, REFUSED]))


@pytest.mark.parametrize("kind", ["step", "effect"])
async def test_naming_the_type_mends_a_refused_result(ws, kind):
    assert await two_passes(ws, kind, lambda: PLAN) == [REFUSED, REFUSED]
    assert await two_passes(ws, kind, lambda: PLAN, type=Plan) == [PLAN, PLAN]


async def test_a_transactions_result_has_its_type(ws):
    def plan(tx) -> list[Plan]:
        return [PLAN]

    assert await two_passes(ws, "transaction", plan) == [[PLAN], [PLAN]]
