import asyncio

import pytest

from coagent import EffectFailed, InvalidState, InvalidValue, NotFound, OutcomeUnknown, RunChanged
from tests.runs.outside import Crash, statuses


async def mail(ws, outside, result="sent"):
    async with ws.run("r") as run:
        return await run.effect("mail", outside.does("mail", result))


async def test_the_intent_is_in_the_log_before_the_effect_starts(ws, other):
    async with ws.run("r") as run:
        assert await run.effect("look", lambda: statuses(other, "r")) == {"look": "running"}


async def test_a_failure_is_recorded_and_raised_again(ws, outside):
    for _ in range(2):
        with pytest.raises(EffectFailed, match="'mail' of run 'r' failed: OSError: refused"):
            await mail(ws, outside, OSError("refused"))

    assert outside.calls == ["mail"]


@pytest.mark.parametrize("ending", [Crash(), OSError()], ids=["unknown", "failed"])
@pytest.mark.parametrize(
    ("verdict", "result", "calls"), [({"result": "found"}, "found", 1), ({"retry": True}, "sent", 2)]
)
async def test_resolve_settles_an_effect_once(ws, other, outside, ending, verdict, result, calls):
    with pytest.raises((Crash, EffectFailed)):
        await mail(ws, outside, ending)

    await other.runs.resolve("r", "mail", **verdict)

    assert [await mail(ws, outside), await mail(ws, outside)] == [result, result]
    with pytest.raises(InvalidState, match="no unknown or failed outcome"):
        await other.runs.resolve("r", "mail", retry=True)
    with pytest.raises(NotFound):
        await other.runs.resolve("r", "typo")
    assert outside.calls == ["mail"] * calls


async def test_the_owner_can_resolve_and_go_on(ws, outside):
    with pytest.raises(Crash):
        await mail(ws, outside, Crash())

    async with ws.run("r") as run:
        with pytest.raises(OutcomeUnknown):
            await run.effect("mail", outside.does("mail"))
        await ws.runs.resolve("r", "mail", result="found")
        assert await run.effect("mail", outside.does("mail")) == "found"
    assert outside.calls == ["mail"]


async def test_resolving_lets_a_stuck_task_go_on(ws, outside):
    async def handler(claim, result=None):
        async with claim, claim.run() as run:
            await claim.complete(await run.effect("mail", outside.does("mail", result)))

    await ws.board.add("Mail", id="t", max_attempts=1)
    with pytest.raises(Crash):
        await handler(await ws.board.claim(wait=None), Crash())
    with pytest.raises(OutcomeUnknown):
        await handler(await ws.board.claim(wait=None))
    assert [info.id for info in await ws.runs.list("stuck")] == ["t"]

    await ws.runs.resolve("t", "mail", result="found")
    await handler(await ws.board.claim(wait=None))

    assert (await ws.board.wait("t"), outside.calls) == ("found", ["mail"])


async def test_equal_arguments_in_another_order_are_the_same_effect(ws, outside):
    for order in ({"a": 1, "b": 2}, {"b": 2, "a": 1}):
        async with ws.run("r") as run:
            await run.effect("buy", outside.does("buy"), order)
    async with ws.run("r") as run:
        with pytest.raises(RunChanged, match="'buy' of run 'r'"):
            await run.effect("buy", outside.does("buy"), {"a": 1})

    assert len(outside.calls) == 1


async def test_an_argument_that_cannot_be_hashed_is_refused_before_the_effect(ws, outside):
    async with ws.run("r") as run:
        with pytest.raises(InvalidValue, match="effect 'mail' in run 'r'"):
            await run.effect("mail", outside.does("mail"), object())

    assert (outside.calls, await statuses(ws, "r")) == ([], {})


async def test_an_effect_whose_result_cannot_be_stored_is_not_repeated(ws, outside):
    with pytest.raises(InvalidValue, match="'mail' in run 'r'"):
        await mail(ws, outside, object())
    with pytest.raises(OutcomeUnknown):
        await mail(ws, outside)

    assert outside.calls == ["mail"]


async def test_keys_are_stable_and_belong_to_one_run(ws):
    async def keys(id):
        async with ws.run(id) as run:
            return [run.key("a"), run.key("b")]

    first, second = await keys("r"), await keys("s")
    assert await keys("r") == first
    await ws.delete("run", "r")
    assert len({*first, *second, *await keys("r")}) == 6


@pytest.mark.parametrize("repeatable", [True, False])
async def test_an_effect_that_timed_out_is_as_after_a_crash(ws, outside, repeatable):
    async def hang():
        limit.reschedule(0)
        await asyncio.Event().wait()

    async with ws.run("r") as run:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await run.effect("pay", hang, safe_to_repeat=repeatable)
        again = run.effect("pay", outside.does("pay", "paid"), safe_to_repeat=repeatable)
        if repeatable:
            assert await again == "paid"
        else:
            with pytest.raises(OutcomeUnknown):
                await again


@pytest.mark.parametrize("turns", range(12))
async def test_cancelling_at_any_moment_repeats_neither_effect_nor_transaction(ws, outside, turns):
    async def both():
        await run.transaction("count", count)
        await run.effect("mail", outside.does("mail"))

    async def count(tx):
        tx.increment("n")

    async with ws.run("r") as run:
        first = asyncio.create_task(both())
        for _ in range(turns):
            await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait([first])
        await asyncio.gather(both(), return_exceptions=True)
    async with ws.run("r") as run:
        await asyncio.gather(both(), return_exceptions=True)

    assert (await ws.records.get("n")).value == 1
    assert (outside.calls, (await statuses(ws, "r"))["mail"]) in [(["mail"], "done"), ([], "unknown")]
