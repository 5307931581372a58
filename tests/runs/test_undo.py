import asyncio
import threading
from contextlib import suppress

import pytest

from coagent import CoagentError, EffectFailed, OutcomeUnknown, RunCompensated, UndoFailed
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
