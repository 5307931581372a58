"""Faults of durable runs and threads, with real processes."""

import asyncio
import random
import signal
from contextlib import suppress
from functools import partial

import pytest

import coagent
from coagent_transports.local import LocalServer
from tests.runs.outside import Ledger, statuses
from tests.support import Child, children, eventually

TTL = 0.1


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


async def until_killed(function, *arguments):
    with Child(function, *arguments) as child:
        assert await child.reports() == []
        assert await child.exit_code() == -signal.SIGKILL


async def charge(run, function, repeatable, amount=40):
    return await run.effect("charge", function, amount, run.key("charge"), safe_to_repeat=repeatable)


async def dies_after_charging(parent, place, ledger, repeatable):
    async with coagent.connect(*place) as ws, ws.run("r", ttl=TTL) as run:
        await charge(run, lambda *fields: ledger.write(*fields) or parent.die(), repeatable)


@pytest.mark.parametrize("repeatable", [True, False])
async def test_an_unrecorded_charge_is_sent_under_the_same_key_or_is_unknown(ws, place, ledger, repeatable):
    await until_killed(dies_after_charging, place, ledger, repeatable)
    [sent] = ledger.lines()

    with pytest.raises(coagent.RunChanged, match="'charge' of run 'r'"):
        async with ws.run("r") as run:
            await charge(run, ledger.write, repeatable, amount=41)
    for _ in range(2):
        with suppress(coagent.OutcomeUnknown):
            async with ws.run("r") as run:
                await charge(run, ledger.write, repeatable)

    found = ledger.lines(), await statuses(ws, "r"), (await ws.runs.get("r")).status
    assert found == (
        ([sent, sent], {"charge": "done"}, "done") if repeatable else ([sent], {"charge": "unknown"}, "stuck")
    )


async def dies_after_planning(parent, place):
    async with coagent.connect(*place) as ws, ws.run("r", ttl=TTL) as run:
        await run.step("plan", int)
        parent.die()


async def resumes(parent, index, place, ledger):
    async with coagent.connect(*place) as ws:
        await parent.ready()
        try:
            async with ws.run("r") as run:
                await run.effect("mail", ledger.write, index)
                parent.report("went on")
                await parent.receive()
        except coagent.LeaseHeld:
            parent.report("stopped")


async def test_of_two_processes_that_resume_a_run_one_stops_before_any_effect(place, ledger):
    await until_killed(dies_after_planning, place)

    with children(2, resumes, place, ledger) as both:
        await both.start_together()
        reports = await both.receive()

    assert sorted(reports) == ["stopped", "went on"]
    assert ledger.lines() == [(reports.index("went on"),)]


async def paused_owner(parent, place, ledger):
    with coagent.sync.connect(*place) as ws, pytest.raises(coagent.LeaseLost), ws.run("r", ttl=TTL) as run:
        parent.report()
        signal.raise_signal(signal.SIGSTOP)
        run.effect("mail", ledger.write, "old")


async def test_an_owner_that_was_replaced_while_paused_starts_no_effect(ws, place, ledger):
    with Child(paused_owner, place, ledger) as child:
        await child.receive()
        async with ws.run("r", wait=None) as run:
            child.resume()
            await child.result()
            await run.effect("mail", ledger.write, "new")

    assert ledger.lines() == [("new",)]


async def works_and_dies(parent, place, handler, *arguments):
    async with coagent.connect(*place) as ws:
        await ws.board.work(partial(handler, *arguments), until_idle=True)
        parent.die()


async def two_questions(claim):
    async with claim.run() as run:
        return await asyncio.gather(run.ask("refund", "Refund?"), run.ask("mail", "Mail?"))


async def test_each_answer_reaches_its_own_question_after_a_restart(ws, place):
    await ws.board.add("Ask", id="t", max_attempts=1)
    await until_killed(works_and_dies, place, two_questions)
    assert {q.name: q.prompt for q in await ws.runs.questions()} == {"refund": "Refund?", "mail": "Mail?"}

    for name, answer in [("mail", False), ("refund", True)]:
        await ws.runs.answer("t", name, answer)
        await until_killed(works_and_dies, place, two_questions)

    assert await ws.board.wait("t") == [True, False]


async def dies_before_b(parent, place):
    async with coagent.connect(*place) as ws, ws.run("r", ttl=TTL) as run:

        async def work(name, after):
            await eventually(lambda: has_done(after))
            return parent.die() if name == "b" else f"first {name}"

        async def has_done(name):
            return not name or name in await statuses(ws, "r")

        await asyncio.gather(*(run.step(name, work, name, after) for name, after in ["ac", "ba", ("c", "")]))


async def test_only_the_unfinished_parallel_step_runs_on_resume(ws, place):
    await until_killed(dies_before_b, place)
    assert list(await statuses(ws, "r")) == ["c", "a"]

    async with ws.run("r") as run:
        found = await asyncio.gather(*(run.step(name, "second {}".format, name) for name in "abc"))

    assert found == ["first a", "second b", "first c"]


async def refund(ledger, added, prompt, claim):
    async with claim.run() as run:
        for name in [*added, "hold"]:
            await run.effect(name, ledger.write, name)
        return await run.ask("approve", prompt)


@pytest.mark.parametrize("prompt", ["Refund?", "Refund twice?"])
async def test_a_waiting_run_meets_new_code_and_resumes_or_says_why_not(ws, place, ledger, prompt):
    await ws.board.add("Refund", id="t", max_attempts=1)
    await until_killed(works_and_dies, place, refund, ledger, [], "Refund?")
    await ws.runs.answer("t", "approve", True)

    await until_killed(works_and_dies, place, refund, ledger, ["audit"], prompt)

    assert ledger.lines() == [("hold",), ("audit",)]
    if prompt == "Refund?":
        assert await ws.board.wait("t") is True
    else:
        [stuck] = await ws.runs.list("stuck")
        assert "'approve' of run 't' was asked in other words" in stuck.error


async def trip(ledger, undo, claim):
    async def book(what):
        ledger.write(f"book {what}")
        if what == "hotel":
            raise TimeoutError

    async with claim.run() as run:
        await run.effect("flight", book, "flight", undo=undo)
        with suppress(coagent.EffectFailed):
            await run.effect("hotel", book, "hotel", undo=undo)
        await run.ask("next", "The hotel timed out. What now?")


async def dies_in_an_undo(parent, place, ledger):
    def undo(what):
        return parent.die() if what == "flight" else ledger.write(f"undo {what}")

    async with coagent.connect(*place) as ws:
        await ws.board.work(partial(trip, ledger, undo), ttl=0.25)


async def test_a_cancelled_run_is_undone_across_a_crash_and_a_failing_undo_stays_visible(ws, place, ledger):
    def refuses(what):
        raise OSError("airline down")

    await ws.board.add("Trip", id="t", backoff=0)
    await until_killed(works_and_dies, place, trip, ledger, print)
    await ws.board.cancel("t")
    await until_killed(dies_in_an_undo, place, ledger)

    await ws.board.work(partial(trip, ledger, refuses), until_idle=True)
    [stuck] = await ws.runs.list("stuck")
    assert "airline down" in stuck.error
    assert await statuses(ws, "t") == {"flight": "undo_failed", "hotel": "undone", "next": "abandoned"}

    await ws.board.retry("t")
    await ws.board.work(partial(trip, ledger, lambda what: ledger.write(f"undo {what}")), until_idle=True)
    assert [line for (line,) in ledger.lines()] == ["book flight", "book hotel", "undo hotel", "undo flight"]
    assert await ws.runs.list("stuck") == []


def result_of(step):
    return random.Random(step).randbytes(5_000_000 if step == 500 else 5_000)


async def long_run(parent, url):
    async def produce(step):
        return result_of(step)

    async with coagent.connect(url) as ws, ws.run("r") as run:
        for step in range(1001):
            await run.step(str(step), produce, step)


@pytest.fixture(params=["sqlite", "nats"])
def own_store(request, tmp_path):
    """A URL, and a folder that holds that store alone."""
    if request.param == "sqlite":
        yield tmp_path / "state.db", tmp_path
        return
    request.getfixturevalue("nats_binary")
    with LocalServer(tmp_path) as server:
        yield server.url, tmp_path


async def test_a_long_runs_storage_stays_within_three_times_its_data(own_store):
    url, folder = own_store
    with Child(long_run, url) as child:
        await child.result()

    stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert 10_000_000 < stored <= 3 * 10_000_000
    async with coagent.connect(url) as ws:
        assert [step.result for step in (await ws.runs.get("r")).steps] == list(map(result_of, range(1001)))


async def summarizes(parent, place):
    async def summarizer(messages):
        await parent.ready()
        return "+".join(messages)

    async with coagent.connect(*place) as ws:
        await (await ws.thread("chat")).summarize(summarizer, keep=0)


async def test_a_message_that_arrives_during_a_summary_follows_it(ws, place):
    thread = await ws.thread("chat")
    await thread.append("a", "b")

    with Child(summarizes, place) as child:
        await child.receive()
        await thread.append("late")
        child.send()
        await child.result()

    assert await thread.messages() == ["a+b", "late"]
    assert [message.value for message in await thread.history()] == ["a", "b", "late"]
