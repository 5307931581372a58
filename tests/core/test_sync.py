"""`coagent.sync`, and plain functions as handlers."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import coagent
from coagent import LeaseHeld, LeaseLost, VersionConflict


@pytest.fixture
def blocking(store):
    with coagent.sync.connect(store, agent="sam") as ws:
        yield ws


def waits(member):
    returns = str(getattr(member, "__annotations__", {}).get("return"))
    return inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member) or "Async" in returns


def waiting_methods(cls):
    return [name for name, member in inspect.getmembers(cls, waits) if not name.startswith("_")]


PUBLIC_CLASSES = [cls for name in coagent.__all__ if inspect.isclass(cls := getattr(coagent, name))]


@pytest.mark.parametrize("cls", [c for c in PUBLIC_CLASSES if waiting_methods(c) or hasattr(c, "__aenter__")])
def test_every_public_async_method_has_a_blocking_twin(cls):
    twin = getattr(coagent.sync, cls.__name__)
    assert [name for name in waiting_methods(cls) if not hasattr(twin, name)] == []
    assert [name for name in waiting_methods(cls) if inspect.iscoroutinefunction(getattr(twin, name))] == []
    assert hasattr(twin, "__enter__") == hasattr(cls, "__aenter__")


def test_several_threads_share_one_workspace_and_lose_nothing(blocking):
    ws, case = blocking, blocking.case("ticket")

    def work(number):
        case.note(str(number))
        case.increment("hits")
        case.text("log").append("x")
        ws.board.add_nowait("Task")
        ws.records.update("updated", lambda n: n + 1, default=0)
        with ws.lease("guarded"), ws.transaction() as tx:
            record = tx.get("guarded")
            tx.put("guarded", record.value + 1 if record else 1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    ws.refresh()
    assert [record.value for record in ws.records.list()] == [60, 60]
    assert (len(case.notes()), case.count("hits"), len(str(case.text("log")))) == (60, 60, 60)
    assert ws.board.counts()["ready"] == 60


def test_a_block_fences_its_own_thread_only_and_only_while_it_lasts(blocking):
    with ThreadPoolExecutor(1) as pool, blocking.lease("a") as lease:
        blocking.records.increment("a")
        with pytest.raises(LeaseHeld, match="sam"):
            pool.submit(blocking.records.increment, "a").result()
        pool.submit(blocking.records.increment, "a", fence=lease).result()
    assert blocking.records.increment("a") == 3


def test_a_claim_block_learns_of_its_loss_at_the_next_write(blocking):
    task = blocking.board.add("Task")
    with pytest.raises(LeaseLost), blocking.board.claim() as claim:
        blocking.board.cancel(task.id)
        assert claim.lost
        blocking.records.put("late", 1)
    assert blocking.records.put("late", 2).value == 2


def test_a_transaction_completes_a_claim(blocking):
    task = blocking.board.add("Task")
    with blocking.board.claim() as claim, blocking.transaction() as tx:
        tx.put("refund", 40)
        tx.complete(claim, result="refunded")
    assert blocking.board.wait(task.id) == "refunded"
    with pytest.raises(VersionConflict):
        blocking.records.put("refund", 40)


def test_def_handlers_run_side_by_side_under_their_claims_and_can_suspend(blocking):
    ws, both = blocking, threading.Barrier(2, timeout=60)

    def handler(claim):
        if claim.task.id == "sum":
            return sum(task.result for task in claim.wait_for(["a", "b"]).values())
        claim.reserve(claim.task.id)
        both.wait()
        return ws.records.increment(claim.task.id, 2)

    ws.board.add_many([{"title": id, "id": id, "max_attempts": 1} for id in ("sum", "a", "b")])
    ws.board.work(handler, concurrency=2, until_idle=True)
    assert ws.board.wait("sum") == 4


async def test_a_def_handler_does_not_block_the_async_loop(ws):
    loop = asyncio.get_running_loop()

    def handler(claim):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(60)
        claim.complete("from a thread")

    task = await ws.board.add("Task", max_attempts=1)
    await ws.board.work(handler, until_idle=True)
    assert await ws.board.wait(task.id) == "from a thread"


def test_watch_is_a_plain_iterator(blocking):
    with closing(blocking.watch()) as events:
        blocking.records.put("a", 1)
        assert next(events).name == "a"


def test_a_users_exception_leaves_every_block_as_itself_after_a_flush(store, blocking):
    error = KeyError("mine")
    blocking.board.add("Task")
    with pytest.raises(KeyError) as raised, coagent.sync.connect(store) as ws:  # noqa: SIM117
        with ws.lease("a"), ws.board.claim(), ws.transaction():
            ws.case("ticket").note("Kept")
            raise error
    assert raised.value is error
    assert (len(blocking.case("ticket").notes()), blocking.leases()) == (1, [])


def test_closing_wakes_a_thread_that_still_waits(store):
    with ThreadPoolExecutor(1) as pool:
        with coagent.sync.connect(store) as ws:
            waiting = pool.submit(ws.board.wait, ws.board.add("Never").id)
        with pytest.raises(coagent.CoagentError, match="closed"):
            waiting.result(60)


def test_a_failure_to_connect_is_raised_as_itself():
    with pytest.raises(coagent.InvalidValue), coagent.sync.connect("memory://"):
        pass


async def test_the_sync_api_works_in_a_thread_that_runs_another_loop(store, other):
    with coagent.sync.connect(store) as ws:
        ws.records.put("a", 1)
    assert (await other.records.get("a")).value == 1
