import asyncio
from dataclasses import dataclass

import pytest

import coagent
from coagent import InvalidState, NotFound, QuestionExpired, RunChanged
from tests.runs.outside import statuses
from tests.support import eventually


def asking(prompt="Refund?", **options):
    async def handler(claim):
        async with claim.run() as run:
            try:
                return await run.ask("approve", prompt, **options)
            except QuestionExpired:
                return "expired"

    return handler


async def test_a_question_holds_no_worker_and_costs_no_attempt(ws, other):
    await ws.board.add("Refund", id="t", max_attempts=1)
    await ws.board.work(asking({"amount": 40}), until_idle=True)

    task, [question] = await other.board.get("t"), await other.runs.questions()
    assert (task.status, task.holder, list(task.attempts), await other.leases()) == ("blocked", None, [], [])
    assert (question.run, question.name, question.prompt) == ("t", "approve", {"amount": 40})
    assert (await other.runs.get("t")).status == "waiting"

    await other.runs.answer("t", "approve", None)
    await other.board.work(asking({"amount": 40}), until_idle=True)
    assert (await ws.board.wait("t"), await ws.runs.questions()) == (None, [])


async def test_the_first_answer_wins_and_its_author_is_kept(ws, other):
    await ws.board.add("Refund", id="t")
    await ws.board.work(asking(), until_idle=True)

    await other.runs.answer("t", "approve", False)
    late = await ws.runs.answer("t", "approve", True)
    await ws.board.work(asking(), until_idle=True)

    assert (late.answer, late.answered_by, await ws.board.wait("t")) == (False, "bob", False)


async def test_answering_what_was_not_asked_raises(ws):
    async with ws.run("r") as run:
        await run.sleep("nap", 0)
    for id, name in [("r", "approve"), ("r", "nap"), ("unknown", "approve")]:
        with pytest.raises(NotFound):
            await ws.runs.answer(id, name, True)


async def test_a_question_expires(ws):
    await ws.board.add("Refund", id="t", max_attempts=1)
    await ws.board.work(asking(timeout=0.05), until_idle=True)

    assert (await ws.board.wait("t"), await statuses(ws, "t")) == ("expired", {"approve": "expired"})
    with pytest.raises(InvalidState, match="expired"):
        await ws.runs.answer("t", "approve", True)


async def test_without_a_claim_the_owner_waits_in_place(ws, other):
    @dataclass
    class Verdict:
        ok: bool

    async def answer():
        await eventually(other.runs.questions)
        await other.runs.answer("r", "approve", Verdict(True))

    async with ws.run("r") as run:
        found, _ = await asyncio.gather(run.ask("approve", "Refund?", type=Verdict), answer())
        assert found == Verdict(True)
        await run.sleep("nap", 0.02)
        with pytest.raises(QuestionExpired):
            await run.ask("more", "More?", timeout=0.02)
    async with ws.run("r") as run:
        with pytest.raises(RunChanged, match="other words"):
            await run.ask("approve", "Refund twice?")


async def test_a_question_that_the_owner_gave_up_waiting_for_can_be_awaited_again(ws):
    async with ws.run("r") as run:
        waiting = asyncio.create_task(run.ask("approve", "Refund?"))
        await eventually(ws.runs.questions)
        waiting.cancel()
        await asyncio.wait([waiting])
        await ws.runs.answer("r", "approve", True)

        assert await run.ask("approve", "Refund?") is True


async def test_a_sleep_counts_from_the_first_pass_and_outlasts_every_connection(url, workspace):
    async def handler(claim, seconds):
        async with claim.run() as run:
            began = await run.step("began", loop.time)
            await run.sleep("nap", seconds)
            return loop.time() - began

    loop = asyncio.get_running_loop()
    async with coagent.connect(url, workspace) as ws:
        await ws.board.add("Nap", id="t", max_attempts=1)
        async with await ws.board.claim() as claim:
            await handler(claim, 0.2)
    async with coagent.connect(url, workspace) as ws:
        await ws.board.work(lambda claim: handler(claim, 3600), until_idle=True)
        assert await ws.board.wait("t") >= 0.19


async def test_a_sleeping_task_leaves_the_only_slot_to_others(ws):
    async def handler(claim):
        if claim.task.id == "sleeper":
            async with claim.run() as run:
                await run.sleep("days", 3 * 86_400)
        stop.set()

    stop = asyncio.Event()
    await ws.board.add_many([{"title": "a", "id": "sleeper"}, {"title": "b", "id": "next"}])
    await ws.board.work(handler, stop=stop)

    assert [task.status for task in await ws.board.list()] == ["blocked", "done"]
