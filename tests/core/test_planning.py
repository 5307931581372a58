"""Adding, ordering, linking, cancelling and pruning tasks."""

import asyncio

import pytest

import coagent
from coagent import (
    DependencyCycle,
    InvalidState,
    InvalidValue,
    LeaseLost,
    NotFound,
    TaskFailed,
    WaitTimeout,
)


async def add(ws, *ids, **options):
    await ws.board.add_many([{"title": id, "id": id, **options} for id in ids])


async def statuses(ws):
    return {task.id: task.status for task in await ws.board.list()}


async def drain(ws):
    order = []
    while claim := await ws.board.claim():
        order.append(claim.task.id)
        await claim.complete()
    return order


async def test_a_task_reads_back_as_it_was_added(ws, other):
    added = await ws.board.add("Check invoice", payload={"n": (1, 2)}, needs=["sql"], priority=2)
    task = await other.board.get(added.id)
    assert (task.title, task.payload, task.status) == ("Check invoice", {"n": (1, 2)}, "ready")
    assert (task.result, task.attempts, task.holder, task.blocked_by) == (None, [], None, [])
    assert (task.author, task.needs, task.priority) == ("ann", ["sql"], 2)


async def test_higher_priority_goes_first_then_older(ws):
    for id, priority in {"old": 0, "low": -1, "urgent": 5, "new": 0, "later": 5}.items():
        await add(ws, id, priority=priority)
    assert await drain(ws) == ["urgent", "later", "old", "new", "low"]


async def test_add_many_takes_tasks_in_any_order_and_returns_them_as_given(ws):
    tasks = await ws.board.add_many(
        {"title": id, "id": id, "after": after}
        for id, after in {"c": ["b", "a"], "b": ["a"], "a": []}.items()
    )
    assert [(task.id, task.blocked_by) for task in tasks] == [("c", ["b", "a"]), ("b", ["a"]), ("a", [])]
    assert await drain(ws) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ({"after": ["nobody"]}, NotFound),
        ({"parent": "nobody"}, NotFound),
        ({"after": ["bad"]}, DependencyCycle),
        ({"titel": "typo"}, InvalidValue),
        ({"max_attempts": 0}, InvalidValue),
        ({"delay": -1}, InvalidValue),
        ({"timeout": float("nan")}, InvalidValue),
        ({"priority": "high"}, InvalidValue),
        ({"priority": 2**70}, InvalidValue),
        ({"needs": [3]}, InvalidValue),
        ({"id": ""}, InvalidValue),
    ],
)
async def test_one_bad_task_refuses_the_whole_list(ws, bad, error):
    with pytest.raises(error):
        await ws.board.add_many([{"title": "Good"}, {"title": "Bad", "id": "bad", **bad}])
    assert await ws.board.list() == []


async def test_a_dependency_named_twice_counts_once(ws):
    await add(ws, "a")
    await add(ws, "b", after=["a", "a"])
    await ws.board.link("b", after="a")
    assert await drain(ws) == ["a", "b"]


async def test_a_link_blocks_a_ready_task_but_not_one_that_has_started(ws):
    await add(ws, "a", "b", "c")
    await ws.board.link("a", after="b")
    assert (await ws.board.get("a")).blocked_by == ["b"]
    async with await ws.board.claim("c"):
        with pytest.raises(InvalidState, match="claimed"):
            await ws.board.link("c", after="b")
    assert await drain(ws) == ["b", "a"]


async def test_a_delayed_task_becomes_ready_with_no_other_traffic(ws):
    await ws.board.add("Much later", delay=3600)
    task = await ws.board.add("Soon", delay=0.1)
    await (await ws.board.claim(wait=None)).complete()
    assert ((await ws.board.get(task.id)).attempts[0].started - task.time).total_seconds() >= 0.099
    assert await ws.board.claim() is None


async def test_serial_tasks_run_one_at_a_time_oldest_first_whatever_their_priority(ws):
    await add(ws, "first", serial="chat")
    await add(ws, "second", serial="chat", priority=9)
    await add(ws, "elsewhere", serial="mail")
    first = await ws.board.claim()
    assert (first.task.id, await drain(ws)) == ("first", ["elsewhere"])
    assert (await ws.board.get("second")).blocked_by == ["first"]
    await first.release()
    assert await drain(ws) == ["first", "second"]


async def test_cancel_reaches_descendants_ends_their_claims_and_spares_what_is_done(ws):
    await add(ws, "root", "stranger")
    await add(ws, "done", "running", parent="root")
    await add(ws, "grandchild", parent="done")
    await (await ws.board.claim("done")).complete()
    running = await ws.board.claim("running")
    await ws.board.cancel("root")
    await add(ws, "latecomer", parent="root")
    cancelled = dict.fromkeys(["root", "running", "grandchild", "latecomer"], "cancelled")
    assert await statuses(ws) == {"stranger": "ready", "done": "done", **cancelled}
    with pytest.raises(LeaseLost):
        await running.complete()


async def test_retry_gives_fresh_attempts_and_keeps_the_history(ws):
    await add(ws, "a", max_attempts=2, backoff=0)
    for status in ("ready", "failed", "ready", "failed"):
        if (await ws.board.get("a")).status == "failed":
            await ws.board.retry("a")
        await (await ws.board.claim()).fail("no")
        assert (await ws.board.get("a")).status == status
    assert len((await ws.board.get("a")).attempts) == 4


async def test_a_done_task_cannot_be_retried(ws):
    await add(ws, "a")
    await drain(ws)
    with pytest.raises(InvalidState, match="done"):
        await ws.board.retry("a")


@pytest.mark.parametrize("call", ["get", "wait", "retry", "cancel", "card", "claim"])
async def test_an_unknown_id_is_named_in_the_error(ws, call):
    with pytest.raises(NotFound, match="nobody"):
        await getattr(ws.board, call)("nobody")


async def test_wait_gives_the_result_or_says_what_happened(ws, other):
    await add(ws, "done", "failed", "cancelled", "idle")
    waits = asyncio.gather(*map(other.board.wait, ["done", "failed", "cancelled"]), return_exceptions=True)
    await (await ws.board.claim("done")).complete({1, 2})
    await (await ws.board.claim("failed")).fail("no invoice", retry=False)
    await ws.board.cancel("cancelled")
    result, failed, cancelled = await waits
    assert result == {1, 2}
    assert (type(failed), failed.id, failed.error) == (TaskFailed, "failed", "no invoice")
    assert (type(cancelled), cancelled.status) == (TaskFailed, "cancelled")
    with pytest.raises(WaitTimeout, match="still ready"):
        await other.board.wait("idle", timeout=0.01)


async def test_list_pages_and_filters_and_counts_agree(ws):
    await add(ws, *map(str, range(120)))
    async with await ws.board.claim("7"):
        assert [(task.id, task.holder) for task in await ws.board.list("claimed")] == [("7", "ann")]
    assert len(await ws.board.list()) == 100
    assert [task.id for task in await ws.board.list(limit=2, offset=117)] == ["117", "118"]
    none = dict.fromkeys(["blocked", "claimed", "failed", "cancelled"], 0)
    assert await ws.board.counts() == {"ready": 119, "done": 1, **none}
    with pytest.raises(InvalidValue, match="ready"):
        await ws.board.list("pending")


async def test_add_nowait_shows_here_at_once_while_cut_off_and_reaches_others_later(ws, wire, other):
    with wire.cut():
        first = ws.board.add_nowait("First", payload=1)
        second = ws.board.add_nowait("Second", after=[first])
        (await ws.board.card(first, fresh=False)).note("Written offline")
        here = [(task.id, task.status, task.blocked_by) for task in await ws.board.list(fresh=False)]
        assert here == [(first, "ready", []), (second, "blocked", [first])]
        assert await other.board.list() == []
    await ws.flush()
    assert [note.text for note in (await other.board.card(first)).notes()] == ["Written offline"]
    assert await drain(other) == [first, second]


async def test_a_card_owns_the_title_and_merges_edits_from_two_agents(ws, other):
    await ws.board.add("Draft", id="a")
    mine, theirs = await ws.board.card("a"), await other.board.card("a")
    assert mine.get("title") == "Draft"
    mine.set("title", "Final")
    mine.add("labels", "vip")
    theirs.add("labels", "billing")
    theirs.text("description").append("Call back")
    await other.flush()
    await ws.refresh()
    assert (mine.members("labels"), str(mine.text("description"))) == ({"vip", "billing"}, "Call back")
    assert (await other.board.claim()).task.title == "Final"


async def test_prune_keeps_what_is_young_unfinished_or_still_needed(ws):
    await add(ws, "spent", "input")
    (await ws.board.card("spent")).note("Secret")
    await drain(ws)
    await add(ws, "reader", after=["input"])
    assert await ws.prune(older_than=3600) == 0
    assert await ws.prune(older_than=0) == 1
    assert await statuses(ws) == {"input": "done", "reader": "ready"}
    with pytest.raises(InvalidState, match="reader"):
        await ws.delete("task", "input")
    await add(ws, "spent")
    assert (await ws.board.card("spent")).notes() == []


async def test_a_reused_id_does_not_inherit_the_needs_of_the_deleted_task(ws):
    await add(ws, "input", "reader")
    await (await ws.board.claim("input")).complete()
    async with await ws.board.claim("reader") as claim:
        await claim.wait_for(["input"])
    await ws.delete("task", "reader")
    await add(ws, "reader")
    await ws.delete("task", "input")
    assert await statuses(ws) == {"reader": "ready"}


async def test_no_ring_can_be_closed_through_a_task_that_is_being_cancelled(ws):
    await ws.board.add_many([{"title": id, "id": id} for id in "ab"])
    claim = await ws.board.claim("a")
    async with claim.run() as run:
        await run.effect("book", int, undo=int)
    await claim.release()
    await ws.board.link("a", after="b")
    await ws.board.cancel("a")

    with pytest.raises(coagent.DependencyCycle):
        await ws.board.link("b", after="a")


async def test_a_keyed_append_to_a_text_happens_once(ws, other):
    await ws.board.add("Draft", id="t")
    for worker in (ws, ws, other):
        card = await worker.board.card("t")
        card.text("description").append("Hello", key="greeting")
        await worker.flush()
    assert (str(card.text("description")), card.counters()) == ("Hello", [])
