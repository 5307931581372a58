"""A replica that sleeps through a trim catches up by itself."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

import coagent
from coagent import Tuning
from coagent_transports import Trimmed
from tests.longevity.stores import LARGE, contents, fill, store, texts
from tests.support import Wire, eventually

FORGETFUL = Tuning(forget_after=0)


class Sleeper(Wire):
    """While it sleeps nothing is read ahead, so it wakes to find its next entry gone."""

    naps = trims = 0

    async def __call__(self):
        transport = await super().__call__()
        follow = transport.follow

        async def follow_afresh(position=0, timestamp=0):
            while True:
                await eventually(lambda: self.hearing)
                naps = self.naps
                try:
                    async with aclosing(follow(position, timestamp)) as runs:
                        async for entries in runs:
                            if naps != self.naps:
                                break
                            position, timestamp, _ = entries[-1]
                            yield entries
                except Trimmed:
                    self.trims += 1
                    raise

        transport.follow = follow_afresh
        return transport

    @asynccontextmanager
    async def asleep(self):
        trims = self.trims
        self.naps += 1
        with self.deaf():
            async with store(self._url, self._workspace) as transport:
                await transport.append(b"so that there is always an entry to miss")
            yield
        await eventually(lambda: self.trims > trims)


@pytest.fixture
def wire(url, workspace):
    return Sleeper(url, workspace)


@pytest.fixture
async def sleeper(wire):
    async with coagent.connect(wire, agent="sleeper") as ws:
        yield ws


@pytest.fixture
async def other(url, workspace):
    async with coagent.connect(url, workspace, "other", tuning=Tuning(merge_after=2)) as ws:
        yield ws


async def test_it_sees_what_it_missed(wire, sleeper, other):
    async with wire.asleep():
        await fill(other)
        await other.compact()
    assert await contents(sleeper) == await contents(other)


async def test_its_open_documents_get_what_they_missed_and_keep_their_unsent_edits(wire, sleeper, other):
    mine, theirs = await sleeper.case("ticket"), await other.case("ticket")
    mine.text("summary").append("start ")
    await sleeper.flush()
    await other.refresh()
    async with wire.asleep():
        with wire.cut():
            mine.note("unsent")
            mine.set("refund", 40)
            mine.text("summary").append("mine ")
            sleeper.board.add_nowait("Unsent", id="unsent")
            theirs.note("missed")
            theirs.set("refund", 50)
            theirs.text("summary").append("theirs ")
            await other.compact()
    await eventually(lambda: "missed" in texts(mine))
    await sleeper.flush()
    await other.refresh()
    for case in (mine, theirs):
        assert sorted(texts(case)) == ["missed", "unsent"]
        assert sorted(fact.value for fact in case.values("refund")) == [40, 50]
        assert sorted(str(case.text("summary")).split()) == ["mine", "start", "theirs"]
    assert (await other.board.get("unsent")).status == "ready"


async def test_it_learns_the_outcomes_of_its_last_batch(wire, sleeper, other):
    await other.records.put("taken", 1)
    await sleeper.refresh()
    async with wire.asleep():
        last = asyncio.gather(
            sleeper.records.increment("total", 5), sleeper.records.put("taken", 2), return_exceptions=True
        )
        await eventually(lambda: other.records.get("total"))
        await other.records.increment("total", 100)
        await other.compact()
    total, refused = await last
    assert total == 5
    assert isinstance(refused, coagent.VersionConflict)
    assert (await sleeper.records.get("total")).value == 105


async def test_it_keeps_a_claim_that_still_stands(wire, sleeper, other):
    await sleeper.board.add("Task", id="task")
    async with await sleeper.board.claim() as claim:
        async with wire.asleep():
            await other.compact()
        await claim.complete(LARGE)
    assert await other.board.wait("task") == LARGE


async def test_it_learns_that_its_claim_has_ended(wire, sleeper, other):
    await sleeper.board.add("Task", id="task")
    with pytest.raises(coagent.LeaseLost):
        async with await sleeper.board.claim():
            async with wire.asleep():
                await other.board.cancel("task")
                await other.compact()
            await asyncio.Event().wait()


async def test_it_gets_a_lease_and_a_result_that_it_waited_for(wire, sleeper, other):
    async def take():
        async with sleeper.lease("name") as lease:
            return lease.token

    await other.board.add("Task", id="task")
    held = await other.board.claim("task")
    await held.reserve("name")
    taking, waiting = asyncio.create_task(take()), asyncio.create_task(sleeper.board.wait("task"))
    await eventually(lambda: len(sleeper._replica.state.leases.rows) == 3)
    async with wire.asleep():
        await held.complete("result")
        await other.compact()
    assert await taking > held.token
    assert await waiting == "result"


async def test_its_watchers_are_told_that_they_missed_events(wire, sleeper, other):
    async with aclosing(sleeper.watch()) as events:
        await other.records.put("seen", 1)
        seen = await anext(events)
        async with wire.asleep():
            await other.records.put("missed", 1)
            await other.compact()
        with pytest.raises(coagent.EventsMissed) as missed:
            await anext(events)
    assert missed.value.cursor == seen.cursor
    async with aclosing(sleeper.watch(sleeper.cursor)) as events:
        await other.records.put("next", 1)
        assert (await anext(events)).name == "next"


async def test_its_watchers_go_on_if_they_missed_nothing(wire, sleeper, other):
    async with aclosing(sleeper.watch()) as events:
        event = asyncio.ensure_future(anext(events))
        async with wire.asleep():
            await other.compact()
        await other.records.put("next", 1)
        assert (await event).name == "next"


async def test_its_edits_do_not_bring_back_a_case_that_was_deleted(wire, sleeper, other):
    case = await sleeper.case("ticket")
    case.note("before")
    await sleeper.flush()
    async with wire.asleep():
        with wire.cut():
            case.note("unsent")
            await other.delete("case", "ticket")
            await other.compact()
    await sleeper.refresh()
    assert texts(case) == [] == await other.cases()
    case.note("anew")
    await sleeper.flush()
    assert texts(await other.case("ticket")) == ["anew"]


async def test_a_forgotten_writer_that_was_idle_goes_on(url, workspace, sleeper):
    async with coagent.connect(url, workspace, tuning=FORGETFUL) as other:
        await other.compact()
        assert len(other._replica.state.writers) == 1
    await eventually(lambda: sleeper._replica.state.upkeep.epoch == 2)
    assert await sleeper.records.increment("total") == 1


@pytest.mark.parametrize("arrived", [True, False])
async def test_a_forgotten_writer_repeats_only_its_merged_writes(url, workspace, wire, sleeper, arrived):
    case = await sleeper.case("ticket")
    async with coagent.connect(url, workspace, tuning=FORGETFUL) as other:
        async with wire.asleep():
            wire.losing, wire.sent = not arrived, []
            last = asyncio.ensure_future(sleeper.records.increment("total"))
            case.note("once")
            await eventually(lambda: other.records.get("total") if arrived else wire.sent)
            await other.compact()
            wire.losing = False
        with pytest.raises(coagent.Indeterminate):
            await last
        await sleeper.flush()
        assert texts(await other.case("ticket")) == ["once"]
        assert await sleeper.records.increment("total", 0) == int(arrived)


async def test_a_forgotten_writer_keeps_and_ends_its_claim(url, workspace, sleeper):
    await sleeper.board.add("Task", id="task")
    async with coagent.connect(url, workspace, tuning=FORGETFUL) as other:
        async with await sleeper.board.claim(ttl=0.5) as claim:
            await other.compact()
            assert await other.board.claim(wait=1.2) is None
            await claim.complete("kept")
        assert await other.board.wait("task") == "kept"
