"""Records and transactions. A group of keys is one object, so one order must explain calls that span them.

Every value is written once, so a version can be named by its value.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from math import inf
from typing import Any

from coagent import BudgetExceeded, NotFound, Record, VersionConflict
from coagent_simulations.history import History, Operation, Violation
from coagent_simulations.linearizability import ILLEGAL, Call
from coagent_simulations.workload.actor import Actor, as_call, judge

KEYS = "abc"
BUDGET = 60
REFUSALS = ("VersionConflict", "BudgetExceeded", "NotFound")


def _label(actor: Actor, record: Record | None) -> str | None:
    return actor.unpad(record.value) if record else None


async def _read(actor: Actor, group: str, key: str) -> Record | None:
    with actor.call("records.read", group=group) as result:
        record = await actor.ws.records.get(f"{group}/{key}")
        result["saw"] = {key: _label(actor, record)}
    return record


async def _read_all(actor: Actor, group: str) -> None:
    with actor.call("records.read", group=group) as result:
        found = {record.key[-1]: record for record in await actor.ws.records.list(f"{group}/")}
        result["saw"] = {key: _label(actor, found.get(key)) for key in KEYS}


async def read(actor: Actor) -> None:
    group = actor.current("records")
    await (_read_all(actor, group) if actor.chance(0.5) else _read(actor, group, actor.random.choice(KEYS)))


async def replace(actor: Actor, kind: str = "records", ttl: float | None = None) -> None:
    group, key, records = actor.current(kind), actor.random.choice(KEYS), actor.ws.records
    record = await _read(actor, group, key)
    await actor.think()
    label, expect = None if record and actor.chance(0.15) else actor.label(), {key: _label(actor, record)}
    with (
        suppress(VersionConflict),
        actor.call("records.write", group=group, expect=expect, write={key: label}, ttl=ttl),
    ):
        if label:
            version = record.version if record else None
            await records.put(f"{group}/{key}", actor.pad(label), version=version, ttl=ttl)
        elif record:
            await records.delete(record.key, version=record.version)


async def lapse(actor: Actor) -> None:
    """In a group of its own, since `update` would hand an expiry on to the next value."""
    await replace(actor, "records-brief", actor.plan.ttl if actor.chance(0.5) else None)


async def erase(actor: Actor) -> None:
    group, key = actor.current("records"), actor.random.choice(KEYS)
    with suppress(NotFound), actor.call("records.erase", group=group, write={key: None}):
        await actor.ws.delete("record", f"{group}/{key}")


async def update(actor: Actor) -> None:
    group, key, label = actor.current("records"), actor.random.choice(KEYS), actor.label()
    with actor.call("records.update", group=group, write={key: label}) as result:

        def swap(old: str | None) -> str:
            result["saw"] = {key: old and actor.unpad(old)}
            return actor.pad(label)

        await actor.ws.records.update(f"{group}/{key}", swap, default=None)


async def transact(actor: Actor) -> None:
    group, keys = actor.current("records"), actor.random.sample(KEYS, 2)
    with suppress(VersionConflict), ExitStack() as commit:
        async with actor.ws.transaction() as tx:
            expect = {key: _label(actor, await tx.get(f"{group}/{key}")) for key in keys}
            await actor.think(0.5)
            write = {key: actor.label() for key in keys[: actor.random.randint(1, 2)]}
            for key, label in write.items():
                tx.put(f"{group}/{key}", actor.pad(label))
            commit.enter_context(actor.call("records.write", group=group, expect=expect, write=write))


async def _spend(actor: Actor, group: str, amount: int) -> None:
    with suppress(BudgetExceeded), actor.call("records.increment", group=group, amount=amount) as result:
        result["total"] = await actor.ws.records.increment(group, amount, maximum=BUDGET)


async def spend(actor: Actor) -> None:
    await _spend(actor, actor.current("spent"), actor.random.randint(1, 9))


async def audit(actor: Actor) -> None:
    for group in dict.fromkeys(r.key.partition("/")[0] for r in await actor.ws.records.list("records-")):
        await _read_all(actor, group)
    for record in await actor.ws.records.list("spent-"):
        await _spend(actor, record.key, 0)


def _step_group(call: Operation, state: tuple[str | None, ...]) -> Hashable:
    values = dict(zip(KEYS, state, strict=True))
    if call.name == "records.erase":
        matches = all(values[key] is not None for key in call.arguments["write"])
    else:
        expected = call.arguments.get("expect") or (call.result["saw"] if call.outcome == "ok" else {})
        matches = all(values[key] == value for key, value in expected.items())
    if call.outcome == "refused":
        return ILLEGAL if matches else state
    return tuple((values | call.arguments.get("write", {})).values()) if matches else ILLEGAL


def _step_expiry(call: Operation, state: tuple[str | None, ...]) -> Hashable:
    """The store's clock jumps, so a value with a ttl may go at any time. No other may, and none returns."""
    return tuple(None if value in call.arguments["write"].values() else value for value in state)


def _step_counter(call: Operation, total: int) -> Hashable:
    after = total + call.arguments["amount"]
    if call.outcome == "refused":
        return total if after > BUDGET else ILLEGAL
    return after if after <= BUDGET and call.result.get("total", after) == after else ILLEGAL


def check(history: History) -> Iterator[Violation]:
    kinds: list[tuple[Any, Hashable, tuple[str, ...]]] = [
        (
            _step_group,
            (None,) * len(KEYS),
            ("records.read", "records.write", "records.update", "records.erase"),
        ),
        (_step_counter, 0, ("records.increment",)),
    ]
    for step, initial, names in kinds:
        groups: dict[str, list[Call]] = defaultdict(list)
        for call in history.calls(*names):
            if call.may_have_happened or call.result.get("error") in REFUSALS:
                reads_only = call.name == "records.read" or call.outcome == "refused"
                groups[call.arguments["group"]].append(as_call(call, partial(step, call), reads_only))
            if call.may_have_happened and call.arguments.get("ttl"):
                groups[call.arguments["group"]].append(Call(call.start, inf, partial(_step_expiry, call)))
        yield from judge(groups, initial)
