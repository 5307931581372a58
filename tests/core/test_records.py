"""Records and transactions."""

import asyncio
import decimal
from dataclasses import dataclass
from decimal import Decimal

import pytest

from coagent import BudgetExceeded, InvalidState, InvalidValue, LeaseLost, NotFound, VersionConflict


@dataclass
class Account:
    balance: int


async def contents(ws):
    return {record.key: record.value for record in await ws.records.list()}


async def test_a_put_replaces_only_the_version_that_it_names(ws, other):
    first = await ws.records.put("a", 1)
    assert await other.records.get("a") == first
    second = await other.records.put("a", 2, version=first.version)
    for version in (None, first.version):
        with pytest.raises(VersionConflict) as conflict:
            await ws.records.put("a", 3, version=version)
        assert conflict.value.current == second
    assert (second.value, second.author) == (2, "bob")


async def test_a_version_is_not_reused_after_a_delete(ws):
    first = await ws.records.put("a", 1)
    await ws.records.delete("a", version=first.version)
    with pytest.raises(VersionConflict) as conflict:
        await ws.records.delete("a", version=first.version)
    assert conflict.value.current is None
    assert (await ws.records.put("a", 1)).version > first.version


async def test_changing_a_value_that_was_read_or_written_changes_nothing_stored(ws):
    value = {"items": [1]}
    await ws.records.put("a", value)
    value["items"].append(2)
    (await ws.records.get("a")).value["items"].append(3)
    assert await contents(ws) == {"a": {"items": [1]}}


async def test_list_gives_a_prefix_in_order_page_by_page(ws):
    for key in ["b", "a/🌴", "a/2", "a", "a/1", "a0"]:
        await ws.records.put(key, None)
    assert [record.key for record in await ws.records.list("a/")] == ["a/1", "a/2", "a/🌴"]
    assert [record.key for record in await ws.records.list("a/", after="a/1", limit=1)] == ["a/2"]


async def test_a_record_with_a_ttl_goes_with_no_other_traffic_and_frees_its_key(ws):
    await ws.records.put("brief", 1, ttl=0.05)
    await ws.records.put("lasting", 1, ttl=3600)
    await asyncio.sleep(0.1)
    assert await ws.records.get("brief", fresh=False) is None
    assert await contents(ws) == {"lasting": 1}
    assert (await ws.records.put("brief", 2)).expires is None


async def test_a_value_larger_than_an_entry_reaches_others(ws, other):
    await ws.records.put("large", value := bytes(range(256)) * 20_000)
    assert await contents(other) == {"large": value}


async def test_concurrent_updates_all_count_and_one_that_raises_spoils_no_other(ws, other):
    def refuse(_):
        raise KeyError("mine")

    updates = [(ws, other)[n % 2].records.update("n", lambda n: n + 1, default=0) for n in range(40)]
    updates.insert(20, ws.records.update("n", refuse, default=0))
    results = await asyncio.gather(*updates, return_exceptions=True)
    assert type(results.pop(20)) is KeyError
    assert sorted(results) == list(range(1, 41))


async def test_update_needs_a_record_or_a_default_which_it_never_changes(ws):
    def append(items):
        items.append(1)
        return items

    with pytest.raises(NotFound):
        await ws.records.update("a", append)
    default = []
    assert (await ws.records.update("a", append, default=default), default) == ([1], [])


async def test_update_waits_out_a_lease_and_builds_on_the_holders_write(ws, other):
    async with other.lease("a"):
        update = asyncio.create_task(ws.records.update("a", lambda n: n + 1, default=0))
        assert not (await asyncio.wait([update], timeout=0.05))[0]
        await other.records.put("a", 10)
    assert await update == 11


async def test_a_slow_update_is_not_starved_by_a_stream_of_quick_writes(ws, other):
    async def slowly(n):
        await asyncio.sleep(0.02)
        return n + 1_000_000

    update, quick = asyncio.create_task(ws.records.update("n", slowly, default=0)), 0
    while not update.done():
        await other.records.increment("n")
        quick += 1
    assert await contents(ws) == {"n": 1_000_000 + quick}


async def test_increments_stop_exactly_at_the_maximum(ws, other):
    spends = [(ws, other)[n % 2].records.increment("spent", 5, maximum=100) for n in range(30)]
    results = await asyncio.gather(*spends, return_exceptions=True)
    assert sorted(r for r in results if not isinstance(r, BudgetExceeded)) == list(range(5, 101, 5))
    assert await contents(ws) == {"spent": 100}


async def test_an_increment_repeated_under_its_key_counts_once(ws, other):
    for agent in (ws, other):
        assert await agent.records.increment("spent", Decimal("0.1"), key="call-1") == Decimal("0.1")


@pytest.mark.parametrize(
    ("held", "amount"), [("1", 1), (True, 1), (1, True), (1, float("nan")), (1e308, 1e308)]
)
async def test_an_increment_of_or_by_or_to_what_is_no_number_is_refused(ws, held, amount):
    await ws.records.put("a", held)
    with pytest.raises(InvalidValue):
        await ws.records.increment("a", amount)
    assert await contents(ws) == {"a": held}


async def test_a_transaction_commits_records_tasks_and_a_completion_together(ws, other):
    await ws.records.put("account", 100)
    await ws.records.put("hold", True)
    await ws.board.add("Refund", id="refund")
    async with await ws.board.claim() as claim, ws.transaction() as tx:
        tx.put("account", (await tx.get("account")).value - 40)
        tx.delete("hold", version=(await tx.get("hold")).version)
        tx.increment("refunds")
        follow_up = tx.add_task("Tell the customer", after=["refund"])
        tx.complete(claim, result="refunded")
        assert ((await tx.get("account")).value, await tx.get("hold")) == (60, None)
        assert await contents(other) == {"account": 100, "hold": True}
    assert await contents(other) == {"account": 60, "refunds": 1}
    assert (await other.board.claim(follow_up)).inputs == {"refund": "refunded"}


@pytest.mark.parametrize("read", ["present", "absent"])
async def test_a_change_to_anything_read_refuses_the_whole_transaction(ws, other, read):
    await ws.records.put("present", 1)
    await ws.board.add("Task")
    claim = await ws.board.claim()
    with pytest.raises(VersionConflict, match=read):
        async with ws.transaction() as tx:
            await tx.get(read)
            tx.put("elsewhere", 1)
            tx.add_task("Never")
            tx.complete(claim)
            await other.records.increment(read)
    assert await ws.records.get("elsewhere") is None
    assert [task.status for task in await ws.board.list()] == ["claimed"]
    await claim.complete()


async def test_a_transaction_never_overwrites_blindly(ws):
    await ws.records.put("a", 1)
    with pytest.raises(VersionConflict):
        async with ws.transaction() as tx:
            tx.put("a", 2)


async def test_a_transaction_never_shows_values_that_did_not_stand_together(ws, other):
    with pytest.raises(VersionConflict):
        async with ws.transaction() as tx:
            await tx.get("a")
            async with other.transaction() as theirs:
                theirs.put("a", 1)
                theirs.put("b", 1)
            await ws.refresh()
            await tx.get("b")
            pytest.fail("It saw b without a")


async def test_a_transaction_that_completes_a_lost_claim_writes_nothing(ws):
    task = await ws.board.add("Task")
    claim = await ws.board.claim()
    await ws.board.cancel(task.id)
    with pytest.raises(LeaseLost):
        async with ws.transaction() as tx:
            tx.put("refund", 40)
            tx.complete(claim)
    assert await contents(ws) == {}


async def test_an_exception_discards_a_transaction_and_it_cannot_be_used_again(ws):
    with pytest.raises(KeyError):
        async with ws.transaction() as tx:
            tx.put("a", 1)
            raise KeyError
    with pytest.raises(InvalidState):
        tx.put("a", 1)
    assert await contents(ws) == {}


async def test_a_cancelled_update_does_not_hold_up_the_next_one(ws):
    started = asyncio.Event()

    async def hang(_):
        started.set()
        await asyncio.Event().wait()

    first = asyncio.ensure_future(ws.records.update("a", hang, default=0))
    await started.wait()
    first.cancel()
    assert await ws.records.update("a", lambda n: n + 1, default=0) == 1


async def test_an_update_cancelled_while_its_function_runs_writes_nothing(ws):
    async def cancel_and_return(_):
        update.cancel()
        await asyncio.sleep(0.01)
        return 100

    update = asyncio.ensure_future(ws.records.update("a", cancel_and_return, default=0))
    await asyncio.wait([update])
    assert await ws.records.update("a", lambda n: n + 1, default=0) == 1


async def test_a_dataclass_goes_through_put_update_and_a_transaction(ws):
    await ws.records.put("a", Account(100))
    await ws.records.update("a", lambda account: Account(account.balance - 40), type=Account)
    async with ws.transaction() as tx:
        assert (await tx.get("a", type=Account)).value == Account(60)


async def test_an_update_runs_in_its_callers_context(ws):
    with decimal.localcontext(prec=4):
        third = await ws.records.update("share", lambda share: share / 3, default=decimal.Decimal(1))
    assert third == decimal.Decimal("0.3333")


async def test_an_untyped_update_cannot_drop_the_schema_version(ws):
    await ws.records.put("price", {"cents": 500, "__version__": 2})

    with pytest.raises(InvalidValue, match="__version__"):
        await ws.records.update("price", lambda old: {"cents": old["cents"] + 1})
    assert (await ws.records.update("price", lambda old: old | {"cents": 501}))["__version__"] == 2
