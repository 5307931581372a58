import asyncio
from contextlib import suppress

import pytest

import coagent
from coagent import InvalidState, OutcomeUnknown
from tests.runs.branches import either_way
from tests.runs.outside import Crash, statuses
from tests.support import eventually


@either_way
async def test_steps_really_run_side_by_side(ws, together):
    barrier = asyncio.Barrier(20)

    async def meet(n):
        await barrier.wait()
        return n

    for function in (meet, lambda n: None):
        async with ws.run("r") as run:
            assert await together(*(run.step(f"s{n}", function, n) for n in range(20))) == list(range(20))


async def test_an_effect_beside_a_failing_step_keeps_its_outcome(ws, outside):
    started = asyncio.Event()

    async def mail():
        started.set()
        await asyncio.sleep(0.2)
        return "sent"

    async def fail():
        await started.wait()
        raise OSError

    with pytest.raises(OSError):
        async with ws.run("r") as run:
            await asyncio.gather(run.effect("mail", mail), run.step("fail", fail))

    async with ws.run("r") as run:
        assert await run.effect("mail", outside.does("again")) == "sent"


@either_way
async def test_an_unknown_outcome_in_a_branch_lists_the_run_as_stuck(ws, outside, together):
    with pytest.raises(Crash):
        async with ws.run("r") as run:
            await outside.book(run, "a", Crash())
    with pytest.raises((OutcomeUnknown, ExceptionGroup)):
        async with ws.run("r") as run:
            await together(outside.book(run, "a"))

    info = await ws.runs.get("r")
    assert (info.status, "'a' of run 'r'" in info.error) == ("stuck", True)


@either_way
@pytest.mark.parametrize("first", "ab")
async def test_each_answer_moves_its_own_branch_on(ws, outside, together, first):
    async def branch(run, name):
        return await run.effect(f"act {name}", outside.does(name, name), await run.ask(name, f"{name}?"))

    async def handler(claim):
        async with claim.run() as run:
            return await together(branch(run, "a"), branch(run, "b"))

    await ws.board.add("Ask", id="t", max_attempts=1)
    await ws.board.work(handler, until_idle=True)
    assert sorted(question.name for question in await ws.runs.questions()) == ["a", "b"]
    answers = [(first, False), ("b" if first == "a" else "a", True)]
    for count, (name, answer) in enumerate(answers, 1):
        await ws.runs.answer("t", name, answer)
        await ws.board.work(handler, until_idle=True)
        assert outside.calls == answers[:count]

    assert await ws.board.wait("t") == ["a", "b"]


@either_way
async def test_a_question_does_not_cut_off_the_effects_beside_it(ws, outside, together):
    async def slow(name):
        await eventually(ws.runs.questions)
        await asyncio.sleep(0.02)
        outside.calls.append(name)

    async def effects(run):
        for name in "ab":
            await run.effect(name, slow, name)

    async def handler(claim):
        async with claim.run() as run:
            await together(run.ask("q", "Go?"), effects(run))

    await ws.board.add("Ask", id="t", max_attempts=1)
    await ws.board.work(handler, until_idle=True)

    assert await statuses(ws, "t") == {"q": "waiting", "a": "done", "b": "done"}
    assert outside.calls == ["a", "b"]


async def test_a_suspension_that_gather_swallows_does_not_complete_the_task(ws):
    async def handler(claim):
        async with claim.run() as run:
            found = await asyncio.gather(run.ask("q", "Go?"), return_exceptions=True)
            return repr(found)

    await ws.board.add("Ask", id="t", max_attempts=1)
    await ws.board.work(handler, until_idle=True)
    await ws.runs.answer("t", "q", 1)
    await ws.board.work(handler, until_idle=True)

    assert await ws.board.wait("t") == "[1]"


@pytest.mark.parametrize("turns", range(8))
async def test_a_branch_left_over_from_a_failed_try_does_not_double_an_effect(url, workspace, outside, turns):
    async def mail():
        for _ in range(0 if run.errors("outer") else turns):
            await asyncio.sleep(0)
        await run.effect("mail", outside.does("mail"))

    async def fail_once():
        if not run.errors("outer"):
            raise OSError

    async def outer():
        await asyncio.gather(mail(), fail_once())

    async with coagent.connect(url, workspace) as ws, ws.run("r") as run:
        with suppress(OutcomeUnknown, InvalidState):
            await run.step("outer", outer, retries=1, backoff=0)

    assert outside.calls == ["mail"]


@either_way
async def test_two_branches_that_both_compensate_undo_each_effect_once(ws, outside, together):
    for _ in range(2):
        async with ws.run("r") as run:
            await outside.book(run, "a")
            await together(run.compensate(), run.compensate())

    assert outside.calls == ["a", "undo a"]
