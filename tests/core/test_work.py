"""`board.work`."""

import asyncio
import functools
import threading
from contextlib import AsyncExitStack

import pytest

import coagent
from coagent.machine.claims import Take
from tests.support import Wire, eventually


async def echo(claim):
    return claim.task.id


async def test_until_idle_waits_for_delays_retries_and_dependencies(ws):
    async def fails_once(claim):
        if claim.attempt == 1:
            raise ValueError("once")
        return [claim.task.id, *claim.inputs.values()]

    await ws.board.add("A", id="a", delay=0.05, backoff=0.05)
    await ws.board.add("B", id="b", after=["a"], backoff=0)
    await ws.board.work(fails_once, until_idle=True)
    assert (await ws.board.get("b")).result == ["b", ["a"]]


async def test_until_idle_does_not_wait_for_what_this_worker_can_never_do(ws):
    await ws.board.add("Skilled", needs=["sql"])
    await ws.board.add("Dead", id="dead")
    await ws.board.add("Stuck", after=["dead"])
    await ws.board.cancel("dead")
    await ws.board.work(echo, until_idle=True)
    assert [task.status for task in await ws.board.list()] == ["ready", "cancelled", "blocked"]


async def test_until_idle_stays_for_a_task_that_another_holds_and_may_drop(ws, other):
    await ws.board.add("Held", id="held")
    claim = await other.board.claim()
    working = asyncio.create_task(ws.board.work(echo, until_idle=True))
    assert not (await asyncio.wait([working], timeout=0.1))[0]
    await claim.release()
    await working
    assert (await ws.board.get("held")).result == "held"


async def test_exactly_as_many_handlers_run_at_once_as_concurrency_says(ws):
    three, running, most = asyncio.Barrier(3), set(), []

    async def handler(claim):
        running.add(claim.task.id)
        await three.wait()
        most.append(max(len(running), (await ws.board.counts())["claimed"]))
        running.remove(claim.task.id)

    await ws.board.add_many([{"title": "Task"}] * 9)
    await ws.board.work(handler, concurrency=3, until_idle=True)
    assert (len(most), max(most)) == (9, 3)


async def test_one_slot_is_enough_for_a_parent_that_waits_for_its_children(ws):
    async def handler(claim):
        if claim.task.parent:
            return claim.task.payload**2
        children = [{"title": "Square", "id": f"n{n}", "payload": n, "parent": "sum"} for n in range(4)]
        done = await claim.wait_for(task.id for task in await ws.board.add_many(children))
        return sum(task.result for task in done.values())

    await ws.board.add("Sum", id="sum", max_attempts=1)
    await ws.board.work(handler, until_idle=True)
    assert await ws.board.wait("sum") == 14


async def test_a_worker_outlives_whatever_happens_to_one_task(ws, other, caplog):
    caplog.set_level("ERROR", "coagent")  # a test report cannot carry the lone surrogate

    async def handler(claim):
        match claim.task.id:
            case "raises":
                raise ValueError("\ud800 is no text")
            case "unstorable":
                return object()
            case "leaks a cancellation":
                raise asyncio.CancelledError
            case "is cancelled":
                await other.board.cancel(claim.task.id)
                await asyncio.Event().wait()
            case "ends itself":
                await claim.fail("my own words")

    expected = {"is cancelled": "cancelled", "fine": "done"}
    expected = (
        dict.fromkeys(["raises", "unstorable", "leaks a cancellation", "ends itself"], "failed") | expected
    )
    await ws.board.add_many([{"title": id, "id": id, "max_attempts": 1} for id in expected])
    await ws.board.work(handler, until_idle=True)
    assert {task.id: task.status for task in await ws.board.list()} == expected


@pytest.mark.parametrize("make_event", [asyncio.Event, threading.Event])
async def test_stop_lets_the_running_handler_finish_and_ends_idle_slots(ws, make_event):
    stop = make_event()

    async def handler(claim):
        stop.set()
        await ws.board.add("Too late")
        return "finished"

    await ws.board.add("First")
    await ws.board.work(handler, concurrency=3, stop=stop)
    await ws.refresh()
    outcomes = [(task.result, len(task.attempts)) for task in await ws.board.list()]
    assert outcomes == [("finished", 1), (None, 0)]
    assert (await ws.board.claim(wait=None)).task.title == "Too late"


async def test_cancelling_a_worker_gives_its_tasks_back_at_no_cost(ws, other):
    started = asyncio.Barrier(3)

    async def hang(claim):
        await started.wait()
        await asyncio.Event().wait()

    await ws.board.add_many([{"title": "Task"}] * 2)
    working = asyncio.create_task(ws.board.work(hang, concurrency=2, ttl=3600))
    await started.wait()
    working.cancel()
    with pytest.raises(asyncio.CancelledError):
        await working
    claims = [await other.board.claim(wait=None) for _ in range(2)]
    assert [claim.attempt for claim in claims] == [1, 1]


async def test_a_worker_carries_on_through_an_outage_longer_than_its_timeout(store, other):
    wire, ran = Wire(store), []

    async def handler(claim):
        ran.append(claim.task.id)
        if claim.task.id == "a":
            wire.connected = False
            asyncio.get_running_loop().call_later(1.3, setattr, wire, "connected", True)

    await other.board.add_many([{"title": id, "id": id} for id in "ab"])
    async with coagent.connect(wire, timeout=1) as ws:
        await ws.board.work(handler, until_idle=True)
    assert (ran, (await other.board.counts())["done"]) == (["a", "b"], 2)


async def test_one_new_task_makes_one_idle_worker_append_a_claim(ws, store, monkeypatch):
    # The others step in after a moment, which a loaded machine could take for the first one's answer.
    monkeypatch.setattr("coagent.board.seeking.HOLD_BACK", 30)
    monkeypatch.setattr("coagent.board.seeking.LONGEST_HOLD_BACK", 30)
    wires, stop, started = [Wire(store) for _ in range(6)], asyncio.Event(), asyncio.Event()

    def claims(wire):
        return sum(isinstance(command, Take) for batch in wire.batches() for command in batch)

    async def handler(claim):
        started.set()
        await stop.wait()

    async with AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        workers = [await stack.enter_async_context(coagent.connect(wire)) for wire in wires]
        for worker in workers:
            group.create_task(worker.board.work(handler, concurrency=4, stop=stop))
        await eventually(lambda: all(map(claims, wires)))
        await asyncio.gather(*(worker.refresh() for worker in workers))
        before = {wire: claims(wire) for wire in wires}
        await ws.board.add("One")
        await started.wait()
        await asyncio.gather(*(worker.refresh() for worker in workers))
        claimants = [wire for wire in wires if claims(wire) > before[wire]]
        stop.set()
    assert len(claimants) == 1


async def test_a_worker_that_went_silent_while_idle_does_not_keep_a_task_from_the_others(ws, wire, other):
    waiting = asyncio.create_task(other.board.claim(wait=None))
    await other.refresh()
    silent = asyncio.create_task(ws.board.claim(wait=None))
    await eventually(lambda: any(isinstance(batch[0], Take) for batch in wire.batches()))
    with wire.cut():
        await other.board.add("Task", id="t")
        assert (await waiting).task.id == "t"
        silent.cancel()


async def test_a_handler_may_wait_for_tasks_from_inside_a_task_group(ws):
    async def handler(claim):
        if claim.task.id == "parent":
            async with asyncio.TaskGroup() as group:
                waits = [group.create_task(claim.wait_for([id])) for id in "ab"]
            return [id for wait in waits for id in wait.result()]

    await ws.board.add_many([{"title": id, "id": id, "max_attempts": 1} for id in ("parent", "a", "b")])
    await ws.board.work(handler, until_idle=True)
    assert await ws.board.wait("parent") == ["a", "b"]


class Echo:
    async def __call__(self, claim):
        return claim.task.id


@pytest.mark.parametrize("handler", [functools.partial(echo), Echo(), lambda claim: echo(claim)])
async def test_anything_that_gives_a_coroutine_is_a_handler(ws, handler):
    await ws.board.add("Task", id="t", max_attempts=1)
    await ws.board.work(handler, until_idle=True)
    assert await ws.board.wait("t") == "t"


async def test_a_def_handler_that_hangs_past_its_timeout_cannot_write_afterwards(ws, other):
    started, wake, outcomes = threading.Event(), threading.Event(), []

    def hang(claim):
        started.set()
        wake.wait(60)
        try:
            claim.complete("late")
        except coagent.LeaseLost:
            outcomes.append("refused")

    await ws.board.add("Hangs", id="t", timeout=0.5, max_attempts=1)
    working = asyncio.create_task(ws.board.work(hang, until_idle=True))
    with pytest.raises(coagent.TaskFailed, match="did not finish"):
        await other.board.wait("t")
    wake.set()
    await working
    await eventually(lambda: outcomes == ["refused"] * started.is_set())
    assert (await ws.board.get("t")).result is None
