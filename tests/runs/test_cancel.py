"""A cancelled task with effects is entered once more, and they are undone."""

import asyncio
import threading
from contextlib import suppress

import pytest

from coagent import RunCompensated
from tests.runs.branches import either_way
from tests.runs.outside import statuses
from tests.support import eventually


async def pass_once(ws, handler):
    async with await ws.board.claim("t") as claim:
        await handler(claim)


async def cancel_and_work(ws, handler):
    """Gives how often the handler was entered."""
    entered = []
    await ws.board.cancel("t")
    await ws.board.work(lambda claim: entered.append(claim) or handler(claim), until_idle=True)
    assert (await ws.board.get("t")).status == "cancelled"
    return len(entered)


@pytest.fixture(autouse=True)
async def task(ws):
    await ws.board.add("Trip", id="t", backoff=0)


async def test_a_task_without_effects_is_not_entered_again(ws):
    async def handler(claim):
        async with claim.run() as run:
            await run.ask("q", "Go?")

    await pass_once(ws, handler)

    assert await cancel_and_work(ws, handler) == 0
    assert (await ws.runs.questions(), await statuses(ws, "t")) == ([], {"q": "abandoned"})


@pytest.mark.parametrize("wait", ["question", "sleep", "children"])
async def test_cancel_while_parked(ws, outside, wait):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")
            await outside.book(run, "b")
            if wait == "children":
                await ws.board.add("Part", id="child", parent="t", needs=["nobody"])
                await claim.wait_for(["child"])
            else:
                await (run.ask("q", "Go?") if wait == "question" else run.sleep("nap", 3600))
            await outside.book(run, "c")

    await pass_once(ws, handler)

    assert await cancel_and_work(ws, handler) == 1
    assert outside.calls == ["a", "b", "undo b", "undo a"]
    assert ((await ws.runs.get("t")).status, await ws.runs.questions()) == ("cancelled", [])


@pytest.mark.parametrize("kind", ["step", "effect"])
async def test_cancel_in_backoff(ws, outside, kind):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")
            await getattr(run, kind)("fails", outside.does("fails", OSError()))

    await ws.board.cancel("t")
    await ws.delete("task", "t")
    await ws.board.add("Trip", id="t", backoff=3600 if kind == "step" else 0.2)
    with suppress(Exception):
        await pass_once(ws, handler)

    assert await cancel_and_work(ws, handler) == 1
    assert outside.calls == ["a", "fails", "undo a"]


async def test_cancel_while_running(ws, other, outside):
    async def hang():
        await other.board.cancel("t")
        await asyncio.Event().wait()

    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")
            await run.effect("b", hang, undo=outside.does("undo b"))
            await outside.book(run, "c")

    await ws.board.work(handler, until_idle=True)

    assert (outside.calls, (await ws.board.get("t")).status) == (["a", "undo b", "undo a"], "cancelled")


@pytest.mark.parametrize("workers", [1, 2])
async def test_an_undo_waits_for_the_effect_that_was_running(ws, other, outside, workers):
    started, undone = threading.Event(), threading.Event()

    def book():
        started.set()
        undone.wait(0.5)  # gives an early undo the chance to show
        outside.calls.append("booked")

    def undo():
        outside.calls.append("undone")
        undone.set()

    async def handler(claim):
        async with claim.run() as run:
            await run.effect("book", book, undo=undo)
            await run.ask("q", "Go?")

    async def cancel():
        await eventually(started.is_set)
        await other.board.cancel("t")
        if workers == 2:
            await other.board.work(handler, until_idle=True)

    await asyncio.gather(ws.board.work(handler, until_idle=True), cancel())

    await eventually(lambda: len(outside.calls) == 2)
    assert outside.calls == ["booked", "undone"]


async def test_childrens_effects_are_undone_too(ws, outside):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, claim.task.id)
            if claim.task.id == "t":
                await ws.board.add("Part", id="child", parent="t")
                await claim.wait_for(["child"])
            await run.ask("q", "Go?")

    await ws.board.work(handler, until_idle=True)

    assert await cancel_and_work(ws, handler) == 2
    assert sorted(outside.calls) == ["child", "t", "undo child", "undo t"]


@either_way
@pytest.mark.parametrize("detour", [False, True], ids=["straight", "after other work"])
async def test_every_branch_is_undone(ws, outside, together, detour):
    async def booking(run):
        if detour:
            await asyncio.sleep(0.02)
        await outside.book(run, "a")

    async def question(run):
        await run.step("booked", lambda: eventually(lambda: outside.calls))
        await run.ask("q", "Go?")

    async def handler(claim):
        async with claim.run() as run:
            await together(question(run), booking(run))

    await pass_once(ws, handler)

    entered = await cancel_and_work(ws, handler)
    assert (outside.calls, entered) == (["a", "undo a"], 1)


async def test_effects_of_several_blocks_are_undone(ws, outside):
    async def handler(claim):
        for name in "ab":
            async with claim.run() as run:
                await outside.book(run, name)
        async with claim.run() as run:
            await run.ask("q", "Go?")

    await pass_once(ws, handler)

    assert await cancel_and_work(ws, handler) == 1
    assert outside.calls == ["a", "b", "undo b", "undo a"]


async def test_an_undo_that_the_code_no_longer_reaches_stays_visible(ws, outside):
    async def handler(claim):
        async with claim.run() as run:
            if not outside.calls:
                await outside.book(run, "a")
                await run.ask("q", "Go?")

    await pass_once(ws, handler)
    await cancel_and_work(ws, handler)

    assert [info.id for info in await ws.runs.list("stuck")] == ["t"]


async def test_a_task_that_is_retried_after_its_undo_does_not_build_on_it(ws, outside):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")
            await run.ask("q", "Go?")

    await pass_once(ws, handler)
    await cancel_and_work(ws, handler)
    await ws.board.retry("t")

    with pytest.raises(RunCompensated):
        await pass_once(ws, handler)
    assert outside.calls == ["a", "undo a"]


async def test_pruning_keeps_a_run_whose_undo_is_still_owed(ws, outside):
    async def handler(claim):
        async with claim.run() as run:
            await run.effect("a", outside.does("a"), undo=outside.does("undo a", OSError("down")))
            await run.ask("q", "Go?")

    await pass_once(ws, handler)
    await cancel_and_work(ws, handler)
    await ws.prune(older_than=0)

    assert [info.id for info in await ws.runs.list("stuck")] == ["t"]


@pytest.mark.parametrize("ending", [None, OSError()], ids=["returns", "raises"])
async def test_an_undo_stays_visible_when_the_handler_never_gets_to_the_run(ws, outside, ending):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")
            await run.ask("q", "Go?")

    await pass_once(ws, handler)
    await cancel_and_work(ws, outside.does("new code", ending))
    await ws.prune(older_than=0)

    assert [info.id for info in await ws.runs.list("stuck")] == ["t"]
