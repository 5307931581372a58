"""Counters. Sums are exact and rounded once, when read, so the order of arrival cannot change them."""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction

from coagent import values
from coagent.documents.entries import CountEntry, causal_order
from coagent.errors import InvalidValue, LimitExceeded

Number = int | float | Decimal

DIGITS = 100
_LARGEST = 10**DIGITS


def checked_amount(amount: Number) -> Number:
    if type(amount) not in (int, float, Decimal):
        raise InvalidValue(f"amount must be an int, float or Decimal, not {type(amount).__name__}.")
    if type(amount) is not int and not Decimal(str(amount)).is_finite():
        raise InvalidValue(f"amount must be finite, not {amount}.")
    if not -_LARGEST < amount < _LARGEST or (isinstance(amount, Decimal) and _places(amount) > DIGITS):
        raise LimitExceeded(f"amount has more than {DIGITS} digits before or after the point.")
    return amount


def _places(amount: Decimal) -> int:
    return max(0, -int(amount.as_tuple().exponent))


class Total:
    __slots__ = ("decimals", "exact", "floats")

    def __init__(self) -> None:
        self.exact: int | Fraction = 0
        self.floats = 0
        self.decimals: dict[int, int] = {}  # how many amounts have each number of places

    def add(self, entry: CountEntry, times: int = 1) -> None:
        amount = values.decode(entry.amount)
        if isinstance(amount, float):
            self.floats += times
        elif isinstance(amount, Decimal):
            places = _places(amount)
            self.decimals[places] = self.decimals.get(places, 0) + times
        self.exact += times * (amount if type(amount) is int else Fraction(amount))

    def include(self, other: Total) -> None:
        self.exact += other.exact
        self.floats += other.floats
        for places, count in other.decimals.items():
            self.decimals[places] = self.decimals.get(places, 0) + count

    def number(self) -> Number:
        if self.floats:
            return float(self.exact)
        if used := [places for places, count in self.decimals.items() if count]:
            return Decimal(f"{int(self.exact * 10 ** max(used))}E-{max(used)}")
        return int(self.exact)


class Counter:
    __slots__ = ("keyed", "total")

    def __init__(self) -> None:
        self.total = Total()
        self.keyed: dict[str, CountEntry] = {}

    def add(self, entry: CountEntry) -> None:
        if entry.key is not None:
            if rival := self.keyed.get(entry.key):
                if causal_order(rival) < causal_order(entry):
                    return
                self.total.add(rival, -1)
            self.keyed[entry.key] = entry
        self.total.add(entry)
