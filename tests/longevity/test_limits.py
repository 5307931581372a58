import re
from decimal import Decimal
from pathlib import Path

import pytest

import coagent
from coagent import limits
from coagent.documents import counters
from tests.longevity.stores import cap_memory, texts
from tests.support import Child, Wire

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
UNITS = {"MiB": limits.MIB, "years": 365 * 86_400}
INLINE = bytes(60_000)  # too small for a blob


def test_the_table_states_every_limit():
    rows = re.findall(r"^\|[^|]+\| ([\d,.]+) ?(\w*)[^|]*\| `([A-Z_]+)` \|$", PAGE.read_text(), re.MULTILINE)
    stated = {name: float(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit, name in rows}
    actual = {name: value for name, value in vars(limits).items() if name.isupper() and name != "MIB"}
    assert stated == {"DIGITS": counters.DIGITS} | actual


def nested(depth, width=1):
    value = "leaf"
    for _ in range(depth):
        value = [value] * width
    return value


async def in_a_transaction(ws):
    async with ws.transaction() as tx:
        for number in range(100_000):
            tx.put(str(number), INLINE)


async def in_one_append(ws):
    await (await ws.thread("chat")).append(*[INLINE] * 100_000)


async def in_one_edit(ws):
    case = await ws.case("ticket")
    with case.edit():
        for number in range(100_000):
            case.set(str(number), INLINE)


async def on_a_case(ws, method, *arguments):
    getattr(await ws.case("ticket"), method)(*arguments)


async def leasing(ws, *names, **options):
    async with ws.lease(*names, **options):
        pass


PAST_A_LIMIT = {
    "value": lambda ws: ws.records.put("key", bytes(limits.VALUE_BYTES + 1)),
    "value of shared parts": lambda ws: ws.records.put("key", nested(30, width=10)),
    "nesting": lambda ws: ws.records.put("key", nested(limits.NESTING + 1)),
    "nesting past the stack": lambda ws: ws.board.add("Task", payload=nested(100_000)),
    "name": lambda ws: ws.records.put("é" * (limits.NAME_CHARACTERS + 1), 1),
    "title": lambda ws: ws.board.add("t" * (limits.TITLE_CHARACTERS + 1)),
    "note": lambda ws: on_a_case(ws, "note", "n" * (limits.EDIT_BYTES + 1)),
    "edit": in_one_edit,
    "transaction": in_a_transaction,
    "add_many": lambda ws: ws.board.add_many([{"title": "Task", "payload": INLINE}] * 100_000),
    "append": in_one_append,
    "lease names": lambda ws: leasing(ws, *map(str, range(limits.LEASE_NAMES + 1))),
    "short ttl": lambda ws: leasing(ws, "name", ttl=limits.SHORTEST_TTL / 2),
    "duration": lambda ws: ws.records.put("key", 1, ttl=limits.LONGEST_DURATION + 1),
    "large amount": lambda ws: on_a_case(ws, "increment", "n", Decimal("1e999999999")),
    "first large amount": lambda ws: on_a_case(ws, "increment", "n", 10**100),
    "fine amount": lambda ws: on_a_case(ws, "increment", "n", Decimal("1e-101")),
}


async def refusal_under_a_cap(parent, what):
    async with coagent.connect("memory://limits") as ws:
        cap_memory(200)
        with pytest.raises(coagent.CoagentError) as refusal:
            await PAST_A_LIMIT[what](ws)
        await ws.refresh()
        assert ws.cursor == 0, "nothing was written"
        await ws.records.put("the connection goes on", 1)
    return type(refusal.value)


@pytest.mark.parametrize("what", PAST_A_LIMIT)
async def test_input_past_a_limit_is_refused_under_a_memory_cap(what):
    with Child(refusal_under_a_cap, what) as child:
        assert await child.result() is (
            coagent.InvalidValue if what == "short ttl" else coagent.LimitExceeded
        )


async def test_input_at_a_limit_is_taken(workspace):
    name, largest = "é" * limits.NAME_CHARACTERS, bytes(limits.VALUE_BYTES - 5)
    async with coagent.connect(f"memory://{workspace}", name, name) as ws:
        await ws.records.put(name, nested(limits.NESTING), ttl=limits.LONGEST_DURATION)
        await ws.board.add("t" * limits.TITLE_CHARACTERS, id=name, payload=largest)
        await leasing(ws, *map(str, range(limits.LEASE_NAMES)))
        case = await ws.case(name)
        case.increment(name, 10**100 - 1)
        case.increment(name, Decimal("1e-100"))
        await ws.compact()
        assert (await ws.records.get(name)).value == nested(limits.NESTING)
        assert (await ws.board.get(name)).payload == largest
        assert case.count(name) == Decimal(f"{'9' * 100}.{'0' * 99}1")
        await ws.board.cancel(name)
        await ws.delete("task", name)
        await ws.compact()


async def test_a_full_queue_refuses_writes_and_keeps_the_earlier_ones(workspace, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_BYTES", limits.MIB)
    wire, note = Wire(f"memory://{workspace}"), "n" * 100_000
    async with coagent.connect(wire) as ws:
        case = await ws.case("ticket")
        with wire.cut():
            for _ in range(10):
                case.note(note)
            with pytest.raises(coagent.LimitExceeded, match="flush"):
                case.note(note)
            with pytest.raises(coagent.LimitExceeded):
                ws.board.add_nowait("Task", payload=note)
            with pytest.raises(coagent.LimitExceeded):
                await ws.records.put("key", INLINE)
        await ws.flush()
        case.note(note)
    async with coagent.connect(wire) as ws:
        assert texts(await ws.case("ticket")) == [note] * 11


async def appending(ws, name):
    await (await ws.thread(name)).append("message")


async def running(ws, name):
    async with ws.run(name):
        pass


MAKERS = {
    "record": lambda ws, name: ws.records.put(name, 1),
    "task": lambda ws, name: ws.board.add("Task", id=name),
    "artifact": lambda ws, name: ws.artifacts.put(name, b"data"),
    "thread": appending,
    "run": running,
}


@pytest.mark.parametrize("kind", MAKERS)
async def test_one_object_too_many_is_refused_until_another_is_deleted(workspace, monkeypatch, kind):
    monkeypatch.setattr(limits, "OBJECTS", 2)
    async with coagent.connect(f"memory://{workspace}") as ws:
        for name in "ab":
            await MAKERS[kind](ws, name)
        with pytest.raises(coagent.LimitExceeded, match=f"at most 2 {kind}s"):
            await MAKERS[kind](ws, "c")
        if kind == "task":
            await ws.board.cancel("a")
        await ws.delete(kind, "a")
        await MAKERS[kind](ws, "c")
