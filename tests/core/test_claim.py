"""One worker's hold on one task, and the ways in which it ends."""

import asyncio
import gc

import pytest

import coagent
from coagent import InvalidValue, LeaseHeld, LeaseLost, TaskFailed
from tests.support import eventually


@pytest.fixture(autouse=True)
async def task(ws):
    await ws.board.add("Task", id="t", backoff=0)


async def ending(ws):
    task = await ws.board.get("t")
    return task.status, task.result, [attempt.error for attempt in task.attempts]


async def test_a_clean_exit_completes_and_an_exception_fails_the_attempt(ws):
    with pytest.raises(KeyError):
        async with await ws.board.claim():
            raise KeyError("invoice")
    async with await ws.board.claim() as claim:
        assert [(a.agent, a.error) for a in claim.task.attempts] == [("ann", "KeyError: 'invoice'")]
    assert await ending(ws) == ("done", None, ["KeyError: 'invoice'", None])


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (lambda claim: claim.complete(1), ("done", 1, [None])),
        (lambda claim: claim.fail("no"), ("ready", None, ["no"])),
        (lambda claim: claim.fail("no", retry=False), ("failed", None, ["no"])),
        (lambda claim: claim.release(), ("ready", None, [])),
    ],
)
async def test_the_first_ending_wins(ws, first, expected):
    with pytest.raises(ZeroDivisionError):
        async with await ws.board.claim() as claim:
            await first(claim)
            await claim.complete(2)
            await claim.fail("later")
            raise ZeroDivisionError
    assert await ending(ws) == expected


async def test_a_result_that_cannot_be_stored_leaves_the_claim_open(ws):
    async with await ws.board.claim() as claim:
        with pytest.raises(InvalidValue):
            await claim.complete(object())
        await claim.complete("better")
    assert await ending(ws) == ("done", "better", [None])


async def test_an_error_that_cannot_be_printed_still_fails_the_attempt_and_leaves_as_itself(ws):
    class Unprintable(Exception):
        def __str__(self):
            return self.never_set

    with pytest.raises(Unprintable):
        async with await ws.board.claim():
            raise Unprintable
    assert "Unprintable" in (await ws.board.get("t")).error


async def test_backoff_grows_with_each_failure(ws):
    await ws.board.add("Flaky", id="flaky", backoff=0.05)
    for _ in range(3):
        await (await ws.board.claim("flaky", wait=None)).fail()
    one, two, three = (await ws.board.get("flaky")).attempts
    assert (two.started - one.ended).total_seconds() >= 0.049
    assert (three.started - two.ended).total_seconds() >= 0.099


async def test_a_timeout_interrupts_a_hung_holder_that_still_renews(ws):
    await ws.board.add("Hangs", id="hangs", timeout=0.2, max_attempts=1)
    with pytest.raises(LeaseLost):
        async with await ws.board.claim("hangs"):
            await asyncio.Event().wait()
    assert [attempt.outcome for attempt in (await ws.board.get("hangs")).attempts] == ["timeout"]
    assert asyncio.current_task().cancelling() == 0


async def test_cancelling_the_task_interrupts_its_holder(ws, other):
    with pytest.raises(LeaseLost):
        async with await ws.board.claim():
            await other.board.cancel("t")
            await asyncio.Event().wait()


async def test_cancelling_the_holder_gives_the_task_back_at_no_cost(ws):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout, await ws.board.claim():
            timeout.reschedule(0)
            await asyncio.Event().wait()
    assert (await ws.board.claim(wait=None)).attempt == 1


async def test_a_grant_whose_caller_has_gone_is_released_at_no_cost(ws, wire, other):
    async with wire.holding() as held:
        claiming = asyncio.create_task(ws.board.claim(ttl=3600))
        await eventually(lambda: held)
        claiming.cancel()
    assert (await other.board.claim(wait=None)).attempt == 1


async def test_a_claim_without_a_live_handle_lapses(ws, other):
    await ws.board.claim(ttl=0.1)
    gc.collect()
    assert (await other.board.claim(wait=None)).attempt == 2


async def test_leaving_the_connection_releases_claims_but_not_detached_ones(ws, store):
    await ws.board.add("Detached", id="detached")
    async with coagent.connect(store) as brief:
        attached = await brief.board.claim("t", ttl=3600)
        token = (await brief.board.claim("detached", detached=True, ttl=3600)).token
    assert await ending(ws) == ("ready", None, [])
    with pytest.raises(LeaseLost):
        await ws.board.resume(attached.token)
    async with await ws.board.resume(token) as claim:
        await claim.complete("elsewhere")
    assert await ws.board.wait("detached") == "elsewhere"


async def test_a_detached_claim_is_kept_only_by_renew(ws, other):
    claim = await ws.board.claim(detached=True, ttl=0.05)
    await claim.renew(3600)
    assert await other.board.claim(wait=0.2) is None
    await claim.renew(0.05)
    assert (await other.board.claim(wait=None)).attempt == 2
    with pytest.raises(LeaseLost):
        await claim.renew()


async def test_a_caller_that_will_not_wait_still_gets_an_overdue_claim(ws, other):
    await ws.board.claim(detached=True, ttl=0.05)
    await asyncio.sleep(0.1)
    assert (await other.board.claim(wait=0)).attempt == 2


async def test_an_outage_longer_than_the_ttl_costs_a_live_worker_nothing(ws, wire):
    async with await ws.board.claim(ttl=0.05) as claim:
        with wire.cut():
            await asyncio.sleep(0.3)
        await claim.complete("kept")
    assert await ending(ws) == ("done", "kept", [None])


async def test_reserved_names_end_with_the_claim(ws, other):
    async with await ws.board.claim() as claim:
        await claim.reserve("src/api/")
        await claim.reserve("src/api/a.py", "docs/")
        await ws.records.put("src/api/a.py", "mine")
        with pytest.raises(LeaseHeld, match="ann"):
            await other.records.put("src/api/b.py", "theirs")
    assert await other.leases() == []


async def test_wait_for_gives_the_claim_up_at_no_cost_until_the_others_end(ws):
    await ws.board.add("Child", id="child", parent="t")
    async with await ws.board.claim("t") as claim:
        await claim.reserve("file")
        await claim.wait_for(["child"])
        pytest.fail("The claim was not given up")
    assert ((await ws.board.get("t")).blocked_by, await ws.leases()) == (["child"], [])
    await (await ws.board.claim()).complete(7)
    async with await ws.board.claim() as claim:
        assert claim.attempt == 1
        assert (await claim.wait_for(["child"]))["child"].result == 7


async def test_wait_for_raises_for_a_failure_unless_it_is_told_to_accept_it(ws):
    await ws.board.add("Child", id="child")
    await (await ws.board.claim("child")).fail("broken", retry=False)
    async with await ws.board.claim() as claim:
        with pytest.raises(TaskFailed, match="broken"):
            await claim.wait_for(["child"])
        assert (await claim.wait_for(["child"], settled=True))["child"].status == "failed"


async def test_whoever_sees_a_task_done_sees_the_notes_written_before(ws, other):
    theirs = await other.case("ticket")
    async with await ws.board.claim():
        (await ws.case("ticket")).note("x" * 2_000_000)
    await other.board.wait("t")
    assert len(theirs.notes()) == 1


async def test_a_claim_block_ends_quietly_when_a_task_group_inside_it_suspends(ws):
    await ws.board.add("Child", id="child")
    async with await ws.board.claim("t") as claim, asyncio.TaskGroup() as group:
        group.create_task(claim.wait_for(["child"]))
    assert await ending(ws) == ("blocked", None, [])


async def test_of_two_claims_that_want_each_others_reservation_one_is_refused(ws, other):
    await ws.board.add("Second")
    both_hold = asyncio.Barrier(2)

    async def reserve(agent, first, second):
        async with await agent.board.claim() as claim:
            await claim.reserve(first)
            await both_hold.wait()
            await claim.reserve(second)

    outcomes = await asyncio.gather(reserve(ws, "a", "b"), reserve(other, "b", "a"), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {type(None), coagent.DependencyCycle}


async def test_a_waiter_gets_the_reservations_of_a_claim_that_lapsed(ws, other):
    claim = await ws.board.claim(detached=True, ttl=0.05)
    await claim.reserve("src/")
    async with other.lease("src/a.py"):
        assert [attempt.outcome for attempt in (await other.board.get("t")).attempts] == ["lost"]


async def test_a_worker_gets_a_task_whose_serial_line_a_dead_worker_held(ws, other):
    await ws.board.add("Needs a skill", id="first", needs=["sql"], serial="chat", max_attempts=1)
    await ws.board.add("Behind it", id="second", serial="chat")
    await ws.board.claim("first", skills=["sql"], detached=True, ttl=0.05)
    assert await other.board.claim("second", wait=None)
