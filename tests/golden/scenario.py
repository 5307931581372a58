"""What the golden log records: every command, message and kind of value, through the public API."""

import asyncio
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import coagent
from coagent.machine import wire
from coagent.machine.artifacts import DropDraft

CENTURY = 100 * 365 * 86_400  # so that nothing expires between recording and reading
BLOB = b"b" * 70_000
VALUES = [
    *(None, True, -1, 2**64, 0.5, "é🌴", b"\x00", [1], (1,), {1}, frozenset([1]), {(1, 2): 3}),
    *(Decimal("1.50"), UUID(int=7), date(2024, 2, 29), timedelta(1, 2, 3), datetime(2024, 1, 2, 3, 4, 5, 6)),
    *(
        datetime(2024, 1, 1, tzinfo=zone)
        for zone in (UTC, timezone(timedelta(hours=2)), ZoneInfo("Asia/Tokyo"))
    ),
]


async def play(connect, folder):
    async with coagent.connect(folder / "earlier.db", agent="earlier") as earlier:
        await earlier.records.put("restored", "from another workspace")
    async with connect("ada") as ws, connect("bob") as other:
        await ws.restore(folder / "earlier.db")
        for part in (records, leases, board, documents, artifacts, threads, runs):
            await part(ws, other)
        await ws.compact()
        await ws.delete("task", "short-lived")
        await ws.prune(older_than=3600)
        await ws.records.put("last", "after the last snapshot")
        for entry in (b"a stray message", wire.frame(wire.Repaired(()))):
            await ws._replica.transport.append(entry)


async def records(ws, other):
    await ws.records.put("values", VALUES, ttl=CENTURY)
    await ws.records.put("blob", BLOB)
    await ws.records.put("in parts", "p" * 3000)
    await ws.records.put("brief", 1, ttl=0.01)
    await ws.records.delete("gone", version=(await ws.records.put("gone", 1)).version)
    for _ in range(2):
        await ws.records.increment("spent", Decimal("0.5"), key="once")
    with suppress(coagent.BudgetExceeded):
        await other.records.increment("spent", 5, maximum=1)
    with suppress(coagent.VersionConflict):
        await other.records.put("values", 1)
    async with ws.transaction() as tx:
        await tx.get("absent")
        tx.put("booked", 40)
        tx.add_task("Tell the customer", id="tell")


async def leases(ws, other):
    async def wait_for_it():
        async with other.lease("src/a.py"):
            pass

    async with ws.lease("src/", ttl=0.6):
        with suppress(coagent.LeaseHeld):
            await other.records.put("src/a.py", 1)
        waiting = asyncio.create_task(wait_for_it())
        await asyncio.sleep(0.3)  # for a renewal
    await waiting


async def board(ws, other):
    await ws.board.add("First", id="first", payload=VALUES, needs=["sql"], priority=2, serial="s", backoff=0)
    ws.board.add_nowait("Second", id="second", timeout=CENTURY)
    await ws.board.link("second", after="first")
    with suppress(coagent.DependencyCycle):
        await other.board.link("first", after="second")
    lapsing = await ws.board.claim("first", skills=["sql"], detached=True, ttl=0.05)
    claim = await other.board.claim("first", skills=["sql"], wait=None)
    with suppress(coagent.LeaseLost):
        await lapsing.complete()
    await claim.renew()
    await claim.fail("no luck", retry=False)
    await ws.board.retry("first")
    await (await ws.board.claim(skills=["sql"])).complete("the result of the first task")
    await ws.board.add("Child", id="child", parent="second", delay=CENTURY)
    with suppress(coagent.Suspended):
        async with await ws.board.claim("second") as claim:
            await claim.reserve("docs/")
            await claim.wait_for(["child"])
    await ws.board.add("Short-lived", id="short-lived", payload="a payload that leaves a dead slot")
    await ws.board.cancel("short-lived")


async def documents(ws, other):
    mine, theirs = await ws.case("ticket"), await other.case("ticket")
    mine.set("values", VALUES, source="invoice", ttl=CENTURY)
    mine.set("refund", 40)
    theirs.set("refund", 50)
    with mine.edit():
        mine.note("Called twice", key="once")
        mine.add("tags", "vip")
        mine.add("tags", "new")
        mine.increment("hits", 2)
    mine.discard("tags", "new")
    mine.text("summary").append("Refund 🌴 sent")
    mine.text("summary").replace("sent", "due")
    (await ws.board.card("tell")).resolve("title", "Call the customer")
    (await ws.case("deleted")).note("gone")
    await ws.delete("case", "deleted")
    await other.flush()


async def artifacts(ws, other):
    await ws.artifacts.put("report", b"the first version of the report")
    await other.artifacts.put("report", BLOB)
    await ws._replica.submit(DropDraft(1))


async def threads(ws, other):
    thread = await ws.thread("chat")
    await thread.append(*({"role": "user", "content": text} for text in "abcd"), key="once")
    await thread.summarize(lambda messages: "a and b", keep=2)
    await thread.pop()


async def runs(ws, other):
    async def ask():
        async with await ws.board.claim("refund") as claim, claim.run() as run:
            await run.step("plan", str, "the plan")
            await run.effect("charge", abs, -40)
            await run.ask("approve", "Refund how much?", type=int)

    await ws.board.add("Refund", id="refund")
    with suppress(coagent.Suspended):
        await ask()
    await other.runs.answer("refund", "approve", "perhaps")
    await ask()
    await other.runs.answer("refund", "approve", 40)
    await ask()
    await ws.runs.fork("refund", "again", before="charge")
