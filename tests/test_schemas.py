import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from enum import Enum, IntFlag
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypedDict, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field

from coagent.errors import InvalidValue, UpgradeRequired
from coagent.schemas import schema
from coagent.values import decode, encode

T = TypeVar("T")


class Tier(Enum):
    GOLD = "gold"


class Access(IntFlag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Line:
    price: Decimal
    tier: Tier = Tier.GOLD
    label: str = None
    serial: int = field(init=False, default=4)


@dataclass
class Tree:
    children: "list[Tree]"


@dataclass
class Box(Generic[T]):
    items: list[T]


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    order_id: int = Field(alias="orderId")
    lines: dict[Tier, tuple[Line, ...]] = {}
    hidden: str = Field("", exclude=True)
    discount: float = 0
    parent: "Order | None" = None

    @pydantic.computed_field
    def double(self) -> int:
        return self.order_id * 2


class Page(BaseModel):
    url: pydantic.HttpUrl
    path: Path
    opens: time
    seen: datetime


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    spare: Cat | str = ""


class Open(BaseModel, extra="allow"):
    anything: Any = None


class Wrapper(BaseModel, Generic[T]):
    inner: T


@pydantic.dataclasses.dataclass
class Checked:
    line: Line


class Row(TypedDict):
    line: Line


LINE = Line(Decimal("1.50"))
ORDER = Order(orderId=1, lines={Tier.GOLD: (LINE,)}, hidden="kept", parent=Order(orderId=2))
Lines = pydantic.RootModel[list[Line]]


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (LINE, Line),
        (ORDER, Order),
        ([ORDER, None], list[Order | None]),
        ({"a": [LINE]}, Mapping[str, Sequence[Line]]),
        ((Tier.GOLD, 1), tuple[Tier, int]),
        ({Tier.GOLD}, set[Tier]),
        ([Tier.GOLD, "other"], list[str | Tier]),
        (Access.READ | Access.WRITE, Access),
        (Tree([Tree([])]), Tree),
        (Box([LINE]), Box[Line]),
        (Wrapper[Line](inner=LINE), Wrapper[Line]),
        (Page(url="https://example.com/a", path="/a", opens="09:00", seen="2026-01-01T00:00+02:00"), Page),
        ([Dog(), Cat()], list[Cat | Dog]),
        (Home(pet=Dog(), spare=Cat()), Home),
        (Open(anything=(1, 2), more={3}), Open),
        (Lines([LINE]), Lines),
        (Checked(LINE), Checked),
        ({"line": LINE}, Row),
    ],
    ids=lambda item: type(item).__name__,
)
def test_typed_values_come_back_as_their_type(value, hint):
    back = decode(encode(value), hint)
    assert back == value
    assert type(back) is type(value)


def test_without_a_type_they_come_back_as_plain_data():
    assert decode(encode([LINE])) == [{"price": Decimal("1.50"), "tier": "gold", "label": None, "serial": 4}]


def test_a_plain_dict_may_use_aliases():
    assert decode(encode({"orderId": 3}), Order) == Order(orderId=3)


@pytest.mark.parametrize(
    ("value", "hint", "message"),
    [
        ("3", int, "holds a str"),
        (True, int, "holds a bool"),
        ([1, "x"], list[int], r"value\[1\]"),
        ("tin", Tier, "tin"),
        ({}, Line, "price"),
        ({"order_id": "x"}, Order, "order_id"),
        (None, Order, "NoneType"),
        ((1,), tuple[int, int], "1 items"),
        (1, 5, "needs a type"),
        ({"price": Decimal(1), "tax": 2}, Line, "'tax'"),
        ({"order_id": 1, "parent": {"order_id": 2, "tax": 2}}, Order, "'tax'"),
        ({"pet": {"kind": "cat", "tax": 2}}, Home, "'tax'"),
        ({"pet": {"kind": "cat"}, "spare": {"kind": "cat", "tax": 2}}, Home, "'tax'"),
        ({}, Cat | Dog, "several"),
    ],
)
def test_data_that_does_not_fit_is_refused_and_no_field_is_dropped(value, hint, message):
    with pytest.raises(InvalidValue, match=message):
        decode(encode(value), hint)


class Doubling(BaseModel):
    amount: Annotated[int, pydantic.AfterValidator(lambda amount: amount * 2)]


class Login(BaseModel):
    password: pydantic.SecretStr


class Kitten(Cat):
    age: int = 0


@pytest.mark.parametrize(
    "value",
    [
        Doubling(amount=1),
        Login(password="x"),
        Home(pet=Kitten()),
        Open(anything=Path("/a")),
        Line("1"),
        {LINE},
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_come_back_changed_is_refused_when_written(value):
    with pytest.raises(InvalidValue):
        encode(value)


def to_cents(old):
    return {"amount": old["amount"] * 100}


@schema(version=3, migrations={1: to_cents, 2: lambda old: {**old, "currency": "EUR"}})
class Price(BaseModel):
    amount: int
    currency: str


@schema(version=2, migrations={1: to_cents})
@dataclass
class OlderPrice:
    amount: int


class Invoice(BaseModel):
    prices: list[Price | None]


def test_migrations_run_in_turn_from_the_stored_version():
    price = Price(amount=500, currency="EUR")
    assert decode(encode({"amount": 5}), Price) == price
    assert decode(encode(OlderPrice(500)), Price) == price
    assert decode(encode({"prices": [{"amount": 5}, price]}), Invoice).prices == [price, price]


def test_a_newer_version_is_refused():
    newer = Price(amount=1, currency="EUR")
    for value, hint in [(newer, OlderPrice), ([newer], list[OlderPrice | int])]:
        with pytest.raises(UpgradeRequired, match="version 3"):
            decode(encode(value), hint)


def test_an_untyped_read_modify_write_keeps_the_version():
    plain = json.loads(json.dumps(decode(encode(OlderPrice(500)))))
    assert decode(encode({**plain, "amount": 600}), OlderPrice) == OlderPrice(600)


def test_a_missing_or_broken_migration_is_named():
    @schema(version=3, migrations={2: lambda old: None})
    @dataclass
    class Gap:
        amount: int

    with pytest.raises(InvalidValue, match="no migration from version 1"):
        decode(encode({"amount": 1}), Gap)
    with pytest.raises(InvalidValue, match="must return a dict"):
        decode(encode(OlderPrice(1)), Gap)
    with pytest.raises(InvalidValue, match="KeyError"):
        decode(encode({}), Price)
    with pytest.raises(InvalidValue, match="at most 1"):
        schema(version=2, migrations={2: to_cents})
