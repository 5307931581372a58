import asyncio
import gc
import signal
import tracemalloc
from contextlib import aclosing
from itertools import count

import pytest

import coagent
from coagent import Tuning
from coagent.machine.compaction import AdoptPacks, Announce
from coagent.machine.wire import encode
from tests.longevity.stores import LARGE, OFTEN, blob_names, contents, fill, is_trimmed, texts
from tests.support import Child, Wire
from tests.support.links import commands_in


class Steps(Wire):
    """Awaits `hook(call, argument)` before and after each call that changes the store."""

    hook = None

    async def __call__(self):
        transport = await super().__call__()
        for name in ("append", "put_blob", "trim", "delete_blob"):
            setattr(transport, name, self._hooked(name, getattr(transport, name)))
        return transport

    def _hooked(self, name, real):
        async def call(first, *rest):
            if self.hook:
                await self.hook(name, first)
            await real(first, *rest)
            if self.hook:
                await self.hook(f"after {name}", first)

        return call

    def pause_at(self, condition):
        """Two events: one is set when a call waits there, and the other lets it go on."""
        reached, go_on = asyncio.Event(), asyncio.Event()

        async def hook(call, argument):
            if condition(call, argument):
                reached.set()
                await go_on.wait()

        self.hook = hook
        return reached, go_on


def putting(stem):
    return lambda call, name: call == "put_blob" and name.startswith(stem)


def having_sent(kind):
    return lambda call, data: call == "after append" and kind in map(type, commands_in(data))


async def test_compaction_changes_nothing_that_can_be_read(url, workspace):
    async with coagent.connect(url, workspace, tuning=Tuning(merge_after=5)) as ws:
        await fill(ws)
        before = await contents(ws)
        await ws.compact()
        assert await contents(ws) == before
    assert await is_trimmed(url, workspace)
    async with coagent.connect(url, workspace) as later:
        assert await contents(later) == before


async def test_writing_alone_trims_the_log_and_deletes_dead_blobs(url, workspace):
    async with coagent.connect(url, workspace, tuning=OFTEN) as ws:
        record = await ws.records.put("large", LARGE)
        first, (first_blob,) = (await ws.overview()).position, await blob_names(url, workspace, "value-")
        while ws._replica.state.upkeep.epoch < 4:
            record = await ws.records.put("large", LARGE, version=record.version)
    assert await is_trimmed(url, workspace, first)
    assert first_blob not in await blob_names(url, workspace, "value-")
    assert len(await blob_names(url, workspace, "snapshot-")) == 2


async def test_short_lived_connections_alone_keep_a_workspace_small(url, workspace):
    for _ in range(30):
        async with coagent.connect(url, workspace, tuning=OFTEN) as ws:
            await ws.records.increment("calls")
    async with coagent.connect(url, workspace) as ws:
        assert (await ws.records.get("calls")).value == 30
        assert len(ws._replica.state.writers) == 1
        assert await is_trimmed(url, workspace, (await ws.overview()).position - 70)
    assert len(await blob_names(url, workspace)) == 2


async def test_a_compaction_that_the_last_write_makes_due_is_finished_by_closing(url, workspace):
    async with coagent.connect(url, workspace, tuning=OFTEN) as ws:
        (await ws.case("ticket")).note("x" * 10_000)
    async with coagent.connect(url, workspace) as ws:
        assert (await ws.overview()).snapshot is not None


async def test_bulk_leaves_the_memory_of_a_replica_that_only_follows(workspace):
    url = f"memory://{workspace}"
    async with coagent.connect(url) as ws, coagent.connect(url) as follower:
        case = await ws.case("ticket")
        for number in range(20):
            await ws.board.add("Task", id=str(number), payload=LARGE[:50_000])
            await (await ws.board.claim()).complete(LARGE[50_000:])
            case.note("x" * 50_000)
        await ws.flush()
        await follower.refresh()
        assert weight_in_memory(follower) > 3_000_000
        await ws.compact()
        await follower.refresh()
        assert weight_in_memory(follower) < 100_000
        assert (await follower.board.get("7")).result == LARGE[50_000:]


def weight_in_memory(ws):
    return len(encode(ws._replica.state))


async def test_memory_does_not_grow_with_what_has_passed_through(tmp_path):
    async def pass_through(ws, rounds):
        for _ in range(rounds):
            await ws.board.add("Task", payload=LARGE[:50_000])
            await (await ws.board.claim()).complete(LARGE[50_000:])
        await ws.compact()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with coagent.connect(tmp_path / "state.db") as ws:
        tracemalloc.start()
        try:
            before = await pass_through(ws, 5)
            assert await pass_through(ws, 50) - before < 1_000_000  # of 5 MB
        finally:
            tracemalloc.stop()


async def test_calls_and_renewals_go_on_while_a_snapshot_uploads(url, workspace):
    wire = Steps(url, workspace)
    async with coagent.connect(wire) as ws, coagent.connect(url, workspace) as rival:
        await ws.board.add("Task", id="task")
        async with await ws.board.claim(ttl=0.5) as claim:
            reached, go_on = wire.pause_at(putting("snapshot-"))
            compacting = asyncio.create_task(ws.compact())
            await reached.wait()
            assert await ws.records.increment("meanwhile") == 1
            assert await rival.board.claim(wait=1.2) is None
            go_on.set()
            await compacting
            await claim.complete("kept")
    async with coagent.connect(url, workspace) as later:
        assert await later.board.wait("task") == "kept"
        assert (await later.records.get("meanwhile")).value == 1


async def test_compactions_at_once_do_no_harm(url, workspace):
    async def write_and_compact(name):
        async with coagent.connect(url, workspace, name, tuning=OFTEN) as ws:
            case = await ws.case("shared")
            for number in range(4):
                case.note(f"{name}{number}")
                await ws.records.put(f"{name}{number}", LARGE)
                await ws.compact()

    await asyncio.gather(*map(write_and_compact, "abc"))
    async with coagent.connect(url, workspace) as ws:
        names = [f"{name}{number}" for name in "abc" for number in range(4)]
        assert sorted(texts(await ws.case("shared"))) == names
        assert {r.key: r.value for r in await ws.records.list()} == dict.fromkeys(names, LARGE)


@pytest.mark.parametrize(
    "step",
    [
        putting("pack-"),
        having_sent(AdoptPacks),
        putting("snapshot-"),
        having_sent(Announce),
        lambda call, _: call == "trim",
        lambda call, _: call == "delete_blob",
    ],
    ids=["pack", "adopt", "snapshot", "announce", "trim", "delete"],
)
async def test_a_compaction_that_others_overtake_does_no_harm(workspace, step):
    url = f"memory://{workspace}"
    wire = Steps(url, workspace)
    async with coagent.connect(wire, tuning=Tuning(merge_after=5)) as slow:
        await slow.compact()
        await fill(slow)
        reached, go_on = wire.pause_at(step)
        compacting = asyncio.create_task(slow.compact())
        await reached.wait()
        async with coagent.connect(url, workspace) as quick:
            await quick.delete("artifact", "small")
            await quick.compact()
            await quick.records.put("late", LARGE)
            await quick.compact()
            expected = await contents(quick)
        go_on.set()
        await compacting
    async with coagent.connect(url, workspace) as later:
        assert await contents(later) == expected


async def test_a_value_whose_blob_was_collected_before_its_command_arrived_is_uploaded_again(url, workspace):
    wire = Steps(url, workspace)
    async with coagent.connect(wire) as slow, coagent.connect(url, workspace) as quick:
        reached, go_on = wire.pause_at(lambda call, _: call == "after put_blob")
        writing = asyncio.create_task(slow.records.put("large", LARGE))
        await reached.wait()
        await quick.compact()
        assert await blob_names(url, workspace, "value-") == []
        go_on.set()
        await writing
        assert (await quick.records.get("large")).value == LARGE


async def compact_and_die(parent, url, workspace, fatal_step):
    wire, steps = Steps(url, workspace), count()

    async def hook(call, _):
        if call.startswith("after"):
            parent.report(call)
            if next(steps) == fatal_step:
                parent.die()

    async with coagent.connect(wire, tuning=Tuning(merge_after=5)) as ws:
        wire.hook = hook
        await ws._replica.compactor.compact()


async def test_a_kill_after_each_step_of_compaction_loses_nothing(shared_url, workspace):
    for step in count():
        name = f"{workspace}-{step}"
        async with coagent.connect(shared_url, name) as ws:
            await ws.compact()
            await fill(ws)
            expected = await contents(ws)
        with Child(compact_and_die, shared_url, name, step) as child:
            calls = await child.reports()
            assert await child.exit_code() == -signal.SIGKILL
        async with coagent.connect(shared_url, name) as ws:
            assert await contents(ws) == expected, calls
            await ws.compact()
            needed = {blob.name for blob in ws._replica.state.bulk.referenced()}
        left = set(await blob_names(shared_url, name)) - needed
        assert [blob.split("-")[0] for blob in left] == ["snapshot", "snapshot"], calls
        if calls[-1] == "after delete_blob":  # the last kind of step
            break
    assert set(calls) == {"after append", "after put_blob", "after trim", "after delete_blob"}


async def test_a_reader_whose_pack_was_replaced_catches_up_and_reads(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(url, workspace) as ws, coagent.connect(wire) as reader:
        await fill(ws)
        await ws.compact()
        await reader.refresh()
        with wire.deaf():
            await ws.delete("artifact", "small")
            await ws.compact()
            reading = asyncio.create_task(reader.board.get("done", fresh=False))
            await asyncio.wait([reading], timeout=0.1)
        assert (await reading).result == "the result of a finished task"


async def test_a_watcher_gets_changes_from_before_a_snapshot_while_the_log_has_them(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("first", 1)
        await ws._replica.compactor.compact()
    async with coagent.connect(url, workspace) as ws, aclosing(ws.watch(after=0)) as events:
        assert (await anext(events)).name == "first"
        await ws.records.put("second", 2)
        assert (await anext(events)).name == "second"


async def test_bulk_that_outruns_compaction_is_slowed_and_small_writes_are_not(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        replica, upkeep = ws._replica, ws._replica.state.upkeep
        upkeep.begun, delays = replica.state.now, []
        for upkeep.weight in (0, 24 * 2**20, 2**30):
            delays.append((replica.compactor.delay_for(100), replica.compactor.delay_for(2**19)))
        upkeep.begun, upkeep.weight = None, 0
    assert delays == [(0, 0), (0, 1 / 32), (0, 1 / 16)]
