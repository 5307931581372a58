"""Leases, their queues, and the fences that they put on writes."""

import asyncio
import contextvars

import pytest

import coagent
from coagent import DependencyCycle, InvalidValue, LeaseHeld, LeaseLost
from tests.support import eventually


async def take(ws, *names, **options):
    async with ws.lease(*names, **options) as lease:
        return lease.token


def outside_blocks(call):
    return asyncio.create_task(call, context=contextvars.Context())


async def queue_up(ws, call):
    """Start `call`, and return once its request is in the queue."""
    before = len(await ws.leases())

    async def is_queued():
        return len(await ws.leases()) > before

    task = outside_blocks(call)
    await eventually(is_queued)
    return task


@pytest.mark.parametrize(
    ("held", "asked", "overlaps"),
    [
        ("a", "a", True),
        ("src/", "src/a/b.py", True),
        ("src/a/b.py", "src/", True),
        ("src/", "src/a/", True),
        ("src/🌴", "src/", True),
        ("src", "src/a.py", False),
        ("src/", "src", False),
        ("src/", "src2/a.py", False),
        ("src0", "src/", False),
    ],
)
async def test_only_a_trailing_slash_covers_other_names(ws, other, held, asked, overlaps):
    async with ws.lease(held):
        [outcome] = await asyncio.gather(take(other, asked, wait=0), return_exceptions=True)
    assert type(outcome) is (LeaseHeld if overlaps else int)


async def test_waiters_are_served_in_order_with_rising_tokens(ws, other):
    async with ws.lease("a") as first:
        waiters = [await queue_up(ws, take(agent, "a")) for agent in (other, ws, other, ws)]
    tokens = [first.token, *await asyncio.gather(*waiters)]
    assert tokens == sorted(set(tokens))


async def test_a_request_for_several_names_is_not_overtaken_and_holds_none_meanwhile(ws, other):
    async with ws.lease("a"):
        both = await queue_up(ws, take(other, "a", "b"))
        await ws.records.put("b", "still free to write")
        late = await queue_up(ws, take(other, "b"))
    assert await both < await late


async def test_a_waiter_that_gives_up_or_is_cancelled_leaves_the_queue(ws, other):
    async with ws.lease("a"):
        with pytest.raises(LeaseHeld, match="ann"):
            await take(other, "a", ttl=3600, wait=0.02)
        await other.records.put("sent after the withdrawal", 1)
        (await queue_up(ws, take(other, "a", ttl=3600))).cancel()
    await take(ws, "a")
    assert await ws.leases() == []


async def test_the_place_of_a_waiter_that_went_silent_lapses(ws, wire, other):
    async with other.lease("a"):
        silent = await queue_up(other, take(ws, "a", ttl=0.2))
        wire.connected = False
    await take(other, "a")
    wire.connected = True
    await asyncio.gather(silent, return_exceptions=True)
    assert await other.leases() == []


@pytest.mark.parametrize("again", ["src/", "src/a.py"])
async def test_asking_again_for_what_the_block_holds_is_refused(ws, again):
    async with ws.lease("src/"):
        with pytest.raises(DependencyCycle):
            await take(ws, again)


async def test_of_two_holders_that_want_each_others_name_one_is_refused(ws, other):
    both_hold = asyncio.Barrier(2)

    async def nest(agent, outer, inner):
        async with agent.lease(outer):
            await both_hold.wait()
            return await take(agent, inner)

    outcomes = await asyncio.gather(nest(ws, "a", "b"), nest(other, "b", "a"), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {int, DependencyCycle}


async def test_a_holder_passes_a_waiter_that_is_waiting_for_it(ws, other):
    async with ws.lease("a"):
        both = await queue_up(ws, take(other, "a", "b"))
        inner = await take(ws, "b")
    assert await both > inner


async def test_only_the_holder_writes_a_leased_record_and_anyone_reads_it(ws, other):
    async with ws.lease("account/"):
        record = await ws.records.put("account/7", 1)
        for write in (
            other.records.put("account/7", 2, version=record.version),
            other.records.put("account/8", 2),
            other.records.increment("account/7"),
            other.records.delete("account/7", version=record.version),
            other.delete("record", "account/7"),
            outside_blocks(ws.records.increment("account/7")),
        ):
            with pytest.raises(LeaseHeld, match="ann"):
                await write
        assert await other.records.list() == [record]


async def test_code_outside_the_block_writes_with_an_explicit_fence(ws, other):
    async with ws.lease("a") as lease:
        await outside_blocks(ws.records.increment("a", fence=lease))
        assert await other.records.increment("a", fence=lease.token) == 2
    with pytest.raises(LeaseLost):
        await other.records.increment("a", fence=lease.token)


async def commit(ws, **fence):
    async with ws.transaction(**fence) as tx:
        tx.put("new", 1)


DECIDED_WRITES = {
    "put": lambda ws, **fence: ws.records.put("new", 1, **fence),
    "update": lambda ws, **fence: ws.records.update("new", abs, default=1, **fence),
    "increment": lambda ws, **fence: ws.records.increment("new", **fence),
    "delete": lambda ws, **fence: ws.records.delete("old", version=1, **fence),
    "transaction": commit,
    "lease": lambda ws, **fence: take(ws, "new", **fence),
    "add": lambda ws, **fence: ws.board.add("New", **fence),
    "add_many": lambda ws, **fence: ws.board.add_many([{"title": "New"}], **fence),
    "link": lambda ws, **fence: ws.board.link("a", after="b", **fence),
    "retry": lambda ws, **fence: ws.board.retry("a", **fence),
    "cancel": lambda ws, **fence: ws.board.cancel("a", **fence),
    "claim": lambda ws, **fence: ws.board.claim(**fence),
    "artifact": lambda ws, **fence: ws.artifacts.put("new", b"1", **fence),
    "erase": lambda ws, **fence: ws.delete("record", "old", **fence),
    "prune": lambda ws, **fence: ws.prune(older_than=0, **fence),
}


@pytest.mark.parametrize("write", DECIDED_WRITES.values(), ids=DECIDED_WRITES)
async def test_every_decided_write_is_refused_once_its_lease_is_gone(ws, write):
    await ws.records.put("old", 1)
    await ws.board.add_many([{"title": id, "id": id} for id in "ab"])
    async with ws.lease("guard") as lease:
        inside = contextvars.copy_context()
    cursor = ws.cursor
    with pytest.raises(LeaseLost):
        await asyncio.create_task(write(ws), context=inside)
    with pytest.raises(LeaseLost):
        await write(ws, fence=lease)
    assert ws.cursor == cursor


async def test_merged_writes_and_other_connections_are_not_fenced(ws, other):
    async def straggle():
        (await ws.case("ticket")).note("Still counts")
        ws.board.add_nowait("So does this")
        await ws.flush()
        await other.records.put("theirs", 1)

    async with ws.lease("guard"):
        inside = contextvars.copy_context()
    await asyncio.create_task(straggle(), context=inside)
    assert (len((await other.case("ticket")).notes()), len(await other.board.list())) == (1, 1)


async def test_a_lease_block_that_is_cut_off_stops_by_its_own_clock(ws, wire):
    with pytest.raises(LeaseLost):
        async with ws.lease("printer", ttl=0.3) as lease:
            with wire.cut():
                await asyncio.Event().wait()
    assert lease.lost
    assert asyncio.current_task().cancelling() == 0


async def test_losing_the_outer_lease_ends_the_claim_inside_it_at_no_cost(ws, wire):
    await ws.board.add("Task")
    with pytest.raises(LeaseLost):
        async with ws.lease("printer", ttl=0.5), await ws.board.claim(ttl=3600):
            with wire.cut():
                await asyncio.Event().wait()
    assert (await ws.board.claim(wait=None)).attempt == 1


async def test_a_users_exception_leaves_every_block_as_itself_and_frees_what_was_held(store, other):
    error = KeyError("mine")
    await other.board.add("Task")
    with pytest.raises(KeyError) as raised:
        async with coagent.connect(store) as ws, ws.lease("a"), await ws.board.claim(), ws.transaction():
            case = await ws.case("ticket")
            case.note("Kept")
            with case.edit():
                raise error
    assert raised.value is error
    assert await other.leases() == []
    assert len((await other.case("ticket")).notes()) == 1


@pytest.mark.parametrize(("names", "options"), [([], {}), ([""], {}), ([["a"]], {}), (["a"], {"ttl": 0})])
async def test_a_senseless_lease_is_refused(ws, names, options):
    with pytest.raises(InvalidValue):
        await take(ws, *names, **options)
