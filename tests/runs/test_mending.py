"""A run that has gone wrong can be put right."""

import coagent


async def test_an_answer_that_does_not_fit_is_put_aside_and_asked_for_again(ws):
    async def handler(claim):
        async with claim.run() as run:
            return await run.ask("q", "How many?", type=int)

    await ws.board.add("Order", id="t")
    await ws.board.work(handler, until_idle=True)
    await ws.runs.answer("t", "q", "three")
    await ws.board.work(handler, until_idle=True)
    [question] = await ws.runs.questions()
    assert "'three'" in question.rejected

    await ws.runs.answer("t", "q", 3)
    await ws.board.work(handler, until_idle=True)
    task = await ws.board.get("t")
    assert (task.result, len(task.attempts)) == (3, 1)


async def test_cancelling_a_failed_task_undoes_its_effects(ws):
    calls = []

    async def handler(claim):
        async with claim.run() as run:
            await run.effect("hold", calls.append, "held", undo=lambda _: calls.append("released"))
            await run.step("pay", lambda: 1 / 0)

    await ws.board.add("Book", id="t", max_attempts=1, serial="customer")
    await ws.board.work(handler, until_idle=True)
    assert await ws.prune(older_than=0) == 0  # or nothing would be left to undo it by
    await ws.board.cancel("t")
    await ws.board.work(handler, until_idle=True)

    assert ((await ws.board.get("t")).status, calls) == ("cancelled", ["held", "released"])


async def test_an_effect_that_is_safe_to_repeat_can_be_retried(ws):
    answers = [ConnectionError("503"), "sent"]

    def send():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async with ws.run("r") as run:
        assert await run.effect("mail", send, safe_to_repeat=True, retries=1, backoff=0) == "sent"
        assert run.errors("mail") == ["ConnectionError: 503"]


async def test_an_unknown_outcome_fails_the_task_without_spending_its_attempts(ws):
    async def handler(claim):
        raise coagent.OutcomeUnknown("t", "mail")

    await ws.board.add("Mail", id="t", max_attempts=50)
    await ws.board.work(handler, until_idle=True)
    task = await ws.board.get("t")
    assert (task.status, len(task.attempts)) == ("failed", 1)


async def test_keyed_facts_do_not_conflict_with_those_of_an_earlier_pass(ws):
    async def handler(claim):
        case = await ws.case("ticket")
        async with claim.run() as run:
            case.set("status", "asking", key=run.key("asking"))
            await run.ask("ok", "Refund?")
            case.set("status", "approved", key=run.key("approved"))

    await ws.board.add("Refund", id="t")
    await ws.board.work(handler, until_idle=True)
    await ws.runs.answer("t", "ok", True)
    await ws.board.work(handler, until_idle=True)

    case = await ws.case("ticket")
    assert (case.get("status"), len(case.history("status"))) == ("approved", 2)
