"""Claims and leases among real processes that race, die, stall and block."""

import asyncio
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

import coagent
from coagent import LeaseHeld, LeaseLost
from tests.support import Child, children


async def pause_between_writes(child, ws):
    """A process that is stopped inside a SQLite write holds the whole file, which is another matter."""
    while True:
        child.pause()
        probe = asyncio.ensure_future(ws.records.increment("probes"))
        if (await asyncio.wait([probe], timeout=2))[0]:
            return
        child.resume()
        await probe


async def outcome_of(call):
    try:
        return await call
    except coagent.CoagentError as error:
        return error


async def race_for_task(parent, index, place, agent=None):
    async with coagent.connect(*place, agent=agent or f"racer-{index}") as ws:
        await parent.ready()
        claim = await outcome_of(ws.board.claim("prize"))
        parent.report(claim if isinstance(claim, LeaseHeld) else claim.token)
        await parent.receive()
        if isinstance(claim, coagent.Claim):
            await claim.renew()
            await claim.complete(index)


async def test_of_eight_processes_one_wins_a_task_and_seven_learn_who(ws, place):
    await ws.board.add("Prize", id="prize")
    with children(8, race_for_task, place) as racers:
        await racers.start_together()
        answers = await racers.receive()
        racers.send()
        await racers.results()
    [winner] = [index for index, answer in enumerate(answers) if not isinstance(answer, LeaseHeld)]
    losers = [(answer.name, answer.holder) for answer in answers if isinstance(answer, LeaseHeld)]
    assert losers == [("prize", f"racer-{winner}")] * 7
    assert await ws.board.wait("prize") == winner


async def test_sharing_the_winners_name_gives_no_share_in_its_claim(place):
    async with coagent.connect(*place, agent="writer") as loser:
        await loser.board.add("Prize", id="prize")
        earlier = await loser.board.claim("prize", detached=True)
        stale = await loser.board.resume(earlier.token)
        await earlier.release()
        with children(1, race_for_task, place, agent="writer") as winners:
            await winners.start_together()
            await winners.receive()
            with pytest.raises(LeaseHeld, match="writer"):
                await loser.board.claim("prize")
            with pytest.raises(LeaseLost):
                await stale.renew()
            with pytest.raises(LeaseLost):
                await stale.complete("the loser's")
            async with coagent.connect(*place, agent="writer"):
                pass  # leaving releases what a connection holds, which is nothing
            winners.send()
            await winners.results()
        assert await loser.board.wait("prize") == 0


async def take_notes_and_hang(parent, place):
    async with coagent.connect(*place, agent="first") as ws, await ws.board.claim(ttl=2) as claim:
        (await ws.board.card(claim.task.id)).note("Invoice 881 is the one")
        await ws.flush()
        parent.report()
        await parent.receive()


async def test_a_lone_worker_takes_over_from_a_killed_holder_with_its_notes(ws, place):
    await ws.board.add("Check", id="check")
    with Child(take_notes_and_hang, place) as holder:
        await holder.receive()
        await holder.kill()

    async def handler(claim):
        notes = (await ws.board.card("check")).notes()
        return (
            claim.attempt,
            [(attempt.agent, attempt.outcome) for attempt in claim.task.attempts],
            [(note.author, note.text) for note in notes],
        )

    await ws.board.work(handler, until_idle=True)
    task = await ws.board.get("check")
    assert task.result == (2, [("first", "lost")], [("first", "Invoice 881 is the one")])


def write_from_a_thread(parent, place):
    """In the sync API nothing interrupts the holder, so each write has to be refused by itself."""

    def commit():
        with ws.transaction() as tx:
            tx.put("booked", True)

    with coagent.sync.connect(*place, agent="sleeper") as ws:
        claim, refused = ws.board.claim(ttl=0.5), []
        with claim, claim.run() as run:
            parent.report()
            asyncio.run(parent.receive())
            writes = {
                "put": lambda: ws.records.put("stale", 1),
                "update": lambda: ws.records.update("stale", abs, default=1),
                "increment": lambda: ws.records.increment("stale"),
                "transaction": commit,
                "add": lambda: ws.board.add("Stale"),
                "step": lambda: run.step("think", str),
                "complete": lambda: claim.complete("stale"),
            }
            for name, write in writes.items():
                try:
                    write()
                except LeaseLost:
                    refused.append(name)
            parent.report((list(writes), refused))
            parent.die()


async def wake_and_write(parent, place):
    await asyncio.to_thread(write_from_a_thread, parent, place)


async def test_a_holder_that_wakes_after_being_replaced_can_write_nothing(ws, place):
    await ws.board.add("Refund", id="refund")
    with Child(wake_and_write, place) as sleeper:
        await sleeper.receive()
        await pause_between_writes(sleeper, ws)
        claim = await ws.board.claim(wait=None)
        sleeper.send()
        sleeper.resume()
        tried, refused = await sleeper.receive()
    assert refused == tried
    await claim.complete("fresh")
    assert [(task.id, task.result) for task in await ws.board.list()] == [("refund", "fresh")]
    assert [record.key for record in await ws.records.list()] == ["probes"]


BLOCKED_TTL = 1.5


async def block_in_handlers(parent, place, skill, concurrency):
    all_claimed = asyncio.Barrier(concurrency)

    async def handler(claim):
        if await all_claimed.wait() == 0:
            parent.report()
            time.sleep(5 * BLOCKED_TTL)
        return "blocker"

    async with coagent.connect(*place, agent="blocker") as ws:
        await ws.board.work(
            handler, skills=[skill], concurrency=concurrency, ttl=BLOCKED_TTL, until_idle=True
        )


async def block_in_a_lease(parent, place):
    async with coagent.connect(*place) as ws, ws.lease("account", ttl=BLOCKED_TTL):
        parent.report()
        time.sleep(5 * BLOCKED_TTL)
        await ws.records.put("account", "blocker")


async def test_holders_that_block_their_loop_for_five_ttls_keep_their_claims_and_leases(ws, place):
    await ws.board.add_many([{"title": "Slow", "needs": [skill]} for skill in ("one", *["many"] * 3)])

    async def steal(claim):
        return "rival"

    async def read_under_the_lease():
        async with ws.lease("account"):
            return await ws.records.get("account")

    with (
        Child(block_in_handlers, place, "one", 1) as single,
        Child(block_in_handlers, place, "many", 3) as concurrent,
        Child(block_in_a_lease, place) as lessee,
    ):
        for child in (single, concurrent, lessee):
            await child.receive()
        record, _ = await asyncio.gather(
            read_under_the_lease(), ws.board.work(steal, skills=["one", "many"], until_idle=True)
        )
        for child in (single, concurrent, lessee):
            await child.result()
    assert record.value == "blocker"
    assert [(task.result, len(task.attempts)) for task in await ws.board.list()] == [("blocker", 1)] * 4


async def work_until_sigterm(parent, place):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def handler(claim):
        parent.report(claim.task.id)
        await stop.wait()
        parent.report("stopping")
        await asyncio.sleep(3)
        return "finished"

    async with coagent.connect(*place) as ws:
        await ws.board.work(handler, ttl=1, concurrency=2, stop=stop)


async def test_after_sigterm_a_worker_finishes_its_task_and_takes_no_other(ws, place):
    await ws.board.add("Long", id="long")
    with Child(work_until_sigterm, place) as worker:
        assert await worker.receive() == "long"
        worker.terminate()
        assert await worker.receive() == "stopping"
        await ws.board.add("Next", id="next")
        assert await ws.board.claim("long", wait=None) is None
        assert await worker.reports() == []
        assert await worker.exit_code() == 0
    states = [(task.status, task.result, len(task.attempts)) for task in await ws.board.list()]
    assert states == [("done", "finished", 1), ("ready", None, 0)]


async def hold_until_told(parent, place, name, ttl):
    async def hold():
        async with ws.lease(name, ttl=ttl) as lease:
            parent.report(lease.token)
            await parent.receive()

    async with coagent.connect(*place, agent="holder") as ws:
        parent.report(await outcome_of(hold()))
        await asyncio.Event().wait()


async def test_an_expired_holders_release_leaves_the_new_holder_alone(ws, place):
    with Child(hold_until_told, place, "account", 0.5) as old:
        old_token = await old.receive()
        await pause_between_writes(old, ws)
        async with ws.lease("account") as lease:
            old.send()
            old.resume()
            error = await old.receive()
            assert (type(error), error.token) == (LeaseLost, old_token)
            assert [(held.holder, held.token) for held in await ws.leases()] == [("rival", lease.token)]
            assert lease.token > old_token
            await ws.records.put("account", 1)


async def test_a_request_that_overlaps_a_held_prefix_gets_nothing_and_learns_why(ws, place):
    with Child(hold_until_told, place, "src/", 600) as holder:
        await holder.receive()
        with pytest.raises(LeaseHeld) as held:
            await ws.lease("docs/x.md", "src/a.py", wait=0).__aenter__()
        assert (held.value.name, held.value.holder) == ("src/a.py", "holder")
        assert timedelta(seconds=480) < held.value.expires - datetime.now(UTC) <= timedelta(seconds=601)
        assert [lease.names for lease in await ws.leases()] == [("src/",)]


async def open_new_files(parent, index, paths):
    for path in paths:
        await parent.ready()
        async with coagent.connect(path) as ws:
            await ws.records.increment("opened")


async def test_eight_processes_can_open_one_new_file_at_once(tmp_path):
    paths = [tmp_path / str(round) / "state.db" for round in range(20)]
    with children(8, open_new_files, paths) as openers:
        for _ in paths:
            await openers.start_together()
        await openers.results()
    for path in paths:
        async with coagent.connect(path) as ws:
            assert (await ws.records.get("opened")).value == 8
