"""Records. A write names the version that it replaces, and needs the token of any lease on its key."""

from bisect import bisect_left, insort
from decimal import MAX_PREC, Context, Decimal

from coagent import values
from coagent.errors import CoagentError
from coagent.machine import leases
from coagent.machine.bulk import Value
from coagent.machine.command import Change, Command, Fold, check_room
from coagent.machine.state import Outcome, RecordRow, Refusal, State

ABSENT = 0  # the version of a record that does not exist
Number = int | float | Decimal
_EXACT = Context(prec=MAX_PREC)  # the thread's own context could differ between replicas


def check_version(state: State, key: str, version: int) -> Refusal | None:
    row = state.records.get(key)
    return None if (row.version if row else ABSENT) == version else Refusal("version", key)


def _check_writable(state: State, key: str, fence: tuple[int, ...]) -> Refusal | None:
    if state.leases.keys:
        for lease in leases.covering(state.leases, leases.lease_key("lease", key)):
            if lease.granted and not leases.is_fenced_by(lease, fence):
                return Refusal("held", key, token=lease.ticket)
    return None if key in state.records else check_room("record", len(state.records) + 1)


def _store(fold: Fold, key: str, value: Value) -> RecordRow:
    state = fold.state
    row = RecordRow(state.bulk.keep_near(value), fold.next_number(), fold.agent, fold.time)
    if old := state.records.get(key):
        state.bulk.drop(old.value)
        row.expires, row.keys = old.expires, old.keys
    else:
        insort(state.record_keys, key)
    state.records[key] = row
    fold.changes.append(Change("record", key, "written"))
    return row


def remove(fold: Fold, key: str, action: str) -> None:
    state = fold.state
    state.bulk.drop(state.records.pop(key).value)
    del state.record_keys[bisect_left(state.record_keys, key)]
    fold.changes.append(Change("record", key, action))


def expire(fold: Fold, key: str) -> None:
    row = fold.state.records.get(key)
    if row and row.expires is not None and row.expires <= fold.state.now:
        remove(fold, key, "expired")


class Put(Command):
    """Gives the new version."""

    key: str
    value: Value
    version: int
    ttl: float | None = None
    keep_ttl: bool = False

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        state = fold.state
        held = _check_writable(state, self.key, fence)
        # Another caller's turn is not worth waiting for with a version that is stale already.
        holder = state.leases.find(held.token) if held else None
        if held and not (holder and holder.kind == "turn"):
            return held
        return check_version(state, self.key, self.version) or held

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        row = _store(fold, self.key, self.value)
        if self.ttl is not None:
            row.expires = fold.set_timer(self.ttl, "record", self.key)
        elif not self.keep_ttl:
            row.expires = None
        return row.version


class DeleteRecord(Command):
    key: str
    version: int | None  # None erases whatever is there

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        state = fold.state
        if refusal := _check_writable(state, self.key, fence):
            return refusal
        if self.version is None:
            return None if self.key in state.records else Refusal("missing", self.key, "record")
        return check_version(state, self.key, self.version)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        if self.key in fold.state.records:
            remove(fold, self.key, "deleted")
        return None


class Increment(Command):
    """Gives the encoded total. The only rule that looks inside a value."""

    key: str
    amount: bytes
    maximum: bytes | None = None
    once: str | None = None
    ttl: float | None = None  # counts from the record's first increment

    def _repeats(self, row: RecordRow | None) -> bool:
        return bool(row and row.keys and self.once in row.keys)

    def _total(self, row: RecordRow | None) -> bytes | Refusal:
        stored = row.value if row else values.encode(0)
        try:
            before = values.decode(stored) if isinstance(stored, bytes) else None
            amount = values.decode(self.amount)
            total = _add(before, amount)
            if not is_number(total):
                raise OverflowError
            encoded = values.encode(total)
        except (TypeError, ArithmeticError, CoagentError):
            return Refusal("value", self.key, "does not hold a number that this amount can be added to")
        if self.maximum is not None and amount > 0 and total > values.decode(self.maximum):
            return Refusal(
                "budget", self.key, value=values.encode((before, amount, values.decode(self.maximum)))
            )
        return encoded

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        row = fold.state.records.get(self.key)
        refusal = _check_writable(fold.state, self.key, fence)
        if refusal or self._repeats(row):
            return refusal
        total = self._total(row)
        return total if isinstance(total, Refusal) else None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        old = fold.state.records.get(self.key)
        if old and self._repeats(old):
            return old.value if isinstance(old.value, bytes) else values.encode(None)
        total = self._total(old)
        assert isinstance(total, bytes)
        row = _store(fold, self.key, total)
        if old is None and self.ttl is not None:
            row.expires = fold.set_timer(self.ttl, "record", self.key)
        if self.once is not None:
            row.keys = row.keys or {}
            row.keys[self.once] = None
        return total


def is_number(value: object) -> bool:
    """Whether sums with it are quick and stay finite."""
    if isinstance(value, bool) or not isinstance(value, Number):
        return False
    if isinstance(value, Decimal):
        return value.is_finite() and abs(value.adjusted()) <= 308 and len(value.as_tuple().digits) <= 1000
    return -1e308 <= value <= 1e308


def _add(total: object, amount: Number) -> Number:
    if not isinstance(total, Number) or not is_number(total):
        raise TypeError
    if isinstance(total, Decimal) or isinstance(amount, Decimal):
        return _EXACT.add(total, amount)  # type: ignore[arg-type]  # a float raises TypeError, as it should
    return total + amount
