import asyncio
import threading
from contextlib import suppress

import pytest

from coagent import CoagentError, EffectFailed, InvalidState, OutcomeUnknown, RunCompensated, UndoFailed
from tests.runs.outside import Crash, statuses
from tests.support import eventually


async def test_effects_are_undone_once_newest_first_with_their_arguments(ws, outside):
    for _ in range(2):
        async with ws.run("r") as run:
            await run.effect("a", outside.does("a"), 40, undo=outside.does("undo a"))
            await run.effect("mail", outside.does("mail"))
            with suppress(EffectFailed):
                await outside.book(run, "b", OSError())
            await run.compensate()
            await run.effect("sorry", outside.does("sorry"))

    assert outside.calls == [("a", 40), "mail", "b", "undo b", ("undo a", 40), "sorry"]
    assert await statuses(ws, "r") == {"a": "undone", "mail": "done", "b": "undone", "sorry": "done"}


async def test_an_unknown_outcome_is_undone(ws, outside):
    with pytest.raises(Crash):
        async with ws.run("r") as run:
            await outside.book(run, "a", Crash())
    async with ws.run("r") as run:
        with pytest.raises(OutcomeUnknown):
            await outside.book(run, "a")
        await run.compensate()

    assert outside.calls == ["a", "undo a"]


async def test_each_compensation_undoes_only_what_came_before_it(ws, outside):
    for _ in range(2):
        async with ws.run("r") as run:
            for name in "ab":
                await outside.book(run, name)
                await run.compensate()
            await outside.book(run, "c")

    assert outside.calls == ["a", "undo a", "b", "undo b", "c"]


async def test_a_compensation_that_was_cut_short_is_finished_though_the_cause_has_gone(ws, outside):
    async def trip(check, undo):
        async with ws.run("r") as run:
            await run.effect("a", outside.does("a"), undo=outside.does("undo a", undo))
            try:
                await run.step("check", outside.does("check", check))
            except OSError:
                await run.compensate()

    with pytest.raises(Crash):
        await trip(OSError(), Crash())
    with pytest.raises(RunCompensated):
        await trip(None, None)

    assert outside.calls == ["a", "check", "undo a", "undo a"]


async def test_a_failing_undo_stops_no_other_and_is_tried_again(ws, outside):
    async def trip(undo):
        async with ws.run("r") as run:
            await outside.book(run, "a")
            await run.effect("b", outside.does("b"), undo=outside.does("undo b", undo))
            await run.compensate()

    with pytest.raises(UndoFailed, match="'b': OSError: down"):
        await trip(OSError("down"))
    assert await statuses(ws, "r") == {"a": "undone", "b": "undo_failed"}
    await trip(None)

    assert outside.calls == ["a", "b", "undo b", "undo a", "undo b"]


async def test_an_effect_inside_a_step_is_undone_or_never_begins(ws, outside):
    for compensating in (False, True):
        with suppress(CoagentError):
            async with ws.run("r") as run:
                await run.step("outer", lambda: outside.book(run, "a"))
                if compensating:
                    await run.compensate()

    assert outside.calls in ([], ["a", "undo a"])


async def test_an_undo_waits_for_an_effect_that_timed_out_in_its_thread(ws, outside):
    loop, undone = asyncio.get_running_loop(), threading.Event()

    def book():
        loop.call_soon_threadsafe(limit.reschedule, 0)
        undone.wait(0.3)  # gives an early undo the chance to show
        outside.calls.append("booked")

    def undo():
        outside.calls.append("undone")
        undone.set()

    async with ws.run("r") as run:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await run.effect("book", book, undo=undo)
        await run.compensate()

    await eventually(lambda: len(outside.calls) == 2)
    assert outside.calls == ["booked", "undone"]


@pytest.mark.timeout(30)
@pytest.mark.parametrize("turns", range(12))
async def test_a_plain_effect_that_is_cancelled_at_any_moment_is_undone_after_it(ws, outside, turns):
    async with ws.run("r") as run:
        booking = asyncio.create_task(run.effect("a", outside.calls.append, "a", undo=outside.does("undo")))
        for _ in range(turns):
            await asyncio.sleep(0)
        booking.cancel()
        await run.compensate()

    assert outside.calls in ([], [("undo", "a")], ["a", ("undo", "a")])
    assert set((await statuses(ws, "r")).values()) <= {"undone"}


async def test_a_run_goes_on_after_a_compensation_whose_cause_was_a_step(ws, outside):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")
            try:
                await run.step("check", outside.does("check", OSError()))
            except (OSError, RunCompensated):
                await run.compensate()
                return await run.ask("next", "What now?")

    await ws.board.add("Trip", id="t", max_attempts=1)
    await ws.board.work(handler, until_idle=True)
    await ws.runs.answer("t", "next", "stop")
    await ws.board.work(handler, until_idle=True)

    assert (await ws.board.wait("t"), outside.calls) == ("stop", ["a", "check", "undo a"])


async def test_what_could_not_be_resumed_is_refused(ws, outside):
    await ws.board.add("Trip")
    async with await ws.board.claim() as claim, claim.run() as run:
        await outside.book(run, "a")
        with pytest.raises(InvalidState):
            await run.step("outer", run.compensate)
        with pytest.raises(EffectFailed, match="InvalidState"):
            await run.effect("waits", run.sleep, "nap", 0)
    with pytest.raises(InvalidState, match="block"):
        await run.compensate()

    assert outside.calls == ["a"]
