"""A repair keeps what it can, names the rest, and makes nothing up."""

import asyncio

import pytest

import coagent
from coagent.machine import wire as framing
from coagent.machine.compaction import AdoptPacks
from tests.longevity.harm import Rotten, append, filled, framed, position, read_all, rewrite
from tests.longevity.stores import LARGE, blob_names, contents, fill, flipped, texts
from tests.support import eventually
from tests.support.links import commands_in


async def test_a_damaged_entry_is_named_and_repair_voids_only_that_one(url, workspace):
    rotten = Rotten(url, workspace)
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        await ws.records.put("lost", 1)
        rotten.positions = [position(ws)]
        await ws.records.put("later", 2)
        expected = await contents(ws)
        with pytest.raises(coagent.Damaged, match=f"position {rotten.positions[0]} .*coagent repair"):
            await read_all(rotten)
        assert await coagent.repair(rotten) == coagent.Repair(
            rotten.positions, [], [], 0, [("record", "later")]
        )
        with pytest.raises(coagent.HistoryChanged):
            await ws.records.put("from a replica that has applied the voided entry", 1)
    del expected["records"]["lost"]
    assert await read_all(rotten) == expected
    assert (await coagent.repair(rotten)).voided == []
    async with coagent.connect(rotten) as ws:
        await ws.compact()
    assert await read_all(rotten) == expected


async def test_a_connection_that_is_past_the_damage_heals_it_by_compacting(url, workspace):
    rotten = Rotten(url, workspace)
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        rotten.positions = [position(ws)]
        await ws.compact()
        assert await read_all(rotten) == await contents(ws)


async def test_repair_keeps_the_writes_of_a_connection_whose_opening_entry_is_damaged(workspace):
    rotten = Rotten(f"memory://{workspace}")
    async with coagent.connect(rotten) as ws:
        await ws.records.put("key", 1)
    rotten.positions = [1]
    assert (await coagent.repair(rotten)).voided == [1]
    assert list((await read_all(rotten))["records"]) == ["key"]


async def test_repair_keeps_the_notes_written_after_a_damaged_one(workspace):
    rotten = Rotten(f"memory://{workspace}")
    async with coagent.connect(rotten) as ws:
        case = await ws.case("ticket")
        case.note("before")
        await ws.flush()
        damaged = position(ws) + 1
        for note in ("lost", "after"):
            case.note(note)
            await ws.flush()
    rotten.positions = [damaged]
    await coagent.repair(rotten)
    async with coagent.connect(rotten) as ws:
        assert texts(await ws.case("ticket")) == ["before", "after"]


async def test_repair_never_gives_one_object_the_value_of_another(workspace):
    """The pack was made with the voided value in it, and no snapshot followed."""
    url, rotten = f"memory://{workspace}", Rotten(f"memory://{workspace}")
    async with coagent.connect(rotten) as ws:
        await ws.artifacts.put("lost", b"the content of the first artifact")
        damaged = position(ws) - 1
        await ws.artifacts.put("kept", b"the content of the second artifact")
        await ws._replica.compactor.compact()
        assert any(AdoptPacks in map(type, commands_in(data)) for data in rotten.sent)
    await rewrite(url, "default", *await blob_names(url, "default", "snapshot-"), lambda _: None)
    rotten.positions = [damaged]
    await coagent.repair(rotten)
    async with coagent.connect(rotten) as ws:
        assert await ws.artifacts.get("kept") == b"the content of the second artifact"


@pytest.mark.parametrize("entry", [framed(b"\x01\x92\x63\x00"), framing.MARK], ids=["unknown", "cut short"])
async def test_an_entry_that_cannot_be_read_stops_live_replicas_until_a_repair(url, workspace, entry):
    expected = await filled(url, workspace)
    async with coagent.connect(url, workspace) as ws:
        await append(url, workspace, entry, entry)
        with pytest.raises(coagent.Damaged) as damage:
            await eventually(ws.refresh)
    assert (await coagent.repair(url, workspace)).voided == [damage.value.position, damage.value.position + 1]
    assert await read_all(url, workspace) == expected


@pytest.mark.parametrize("change", [flipped, lambda _: None], ids=["flipped", "missing"])
async def test_damaged_blobs_are_named_and_come_back_from_an_export(url, workspace, tmp_path, change):
    expected = await filled(url, workspace)
    async with coagent.connect(url, workspace) as ws:
        await ws.export(tmp_path / "copy.db")
    names = await blob_names(url, workspace, "pack-") + await blob_names(url, workspace, "value-")
    for name in names:
        await rewrite(url, workspace, name, change)
    async with coagent.connect(url, workspace) as ws:
        for read in (
            ws.records.get("large"),
            ws.board.get("done"),
            ws.case("ticket"),
            ws.artifacts.get("large"),
        ):
            with pytest.raises(coagent.Damaged) as damage:
                await read
            assert damage.value.blob in names
        assert (await ws.records.get("small")).value["n"] == 1
    repair = await coagent.repair(url, workspace, copy=tmp_path / "copy.db")
    assert (sorted(repair.replaced), repair.unreadable) == (names, [])
    assert await read_all(url, workspace) == expected


async def test_without_a_copy_repair_lists_what_to_delete(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("large", LARGE)
        await ws.artifacts.put("file", LARGE[:1000])
        (await ws.case("ticket")).note("packed")
        await ws.compact()
    for name in await blob_names(url, workspace, "pack-") + await blob_names(url, workspace, "value-"):
        await rewrite(url, workspace, name)
    unreadable = (await coagent.repair(url, workspace)).unreadable
    assert sorted(unreadable) == [("artifact", "file"), ("case", "ticket"), ("record", "large")]
    async with coagent.connect(url, workspace) as ws:
        for kind, name in unreadable:
            await ws.delete(kind, name)
            await ws.compact()
    assert await coagent.repair(url, workspace) == coagent.Repair([], [], [])


@pytest.mark.parametrize("packed", [True, False], ids=["packed again since", "exported before packing"])
async def test_a_pack_is_built_again_from_an_export_that_names_it_otherwise(workspace, tmp_path, packed):
    url = f"memory://{workspace}"
    async with coagent.connect(url) as ws:
        for name in "abc":
            await (await ws.thread(name)).append(name * 200)
        if packed:
            await ws.compact()
        await ws.export(tmp_path / "copy.db")
        await ws.delete("thread", "a")
        await ws.compact()
    for name in await blob_names(url, "default", "pack-"):
        await rewrite(url, "default", name)

    assert (await coagent.repair(url, copy=tmp_path / "copy.db")).unreadable == []
    async with coagent.connect(url) as ws:
        assert [await (await ws.thread(name)).messages() for name in "abc"] == [[], ["b" * 200], ["c" * 200]]


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_whichever_entry_is_voided_no_task_gets_anothers_result_and_no_effect_repeats(concurrency):
    async def work(ws, paid):
        async def pay(id):
            paid.append(id)

        async def handle(claim):
            async with claim.run() as run:
                await run.effect("pay", pay, claim.task.id)
            return f"result of {claim.task.id}"

        await ws.board.work(handle, concurrency=concurrency, ttl=0.1, until_idle=True)

    async def void(index):
        rotten, paid = Rotten(f"memory://voiding-{concurrency}-{index}"), []
        async with coagent.connect(rotten) as ws:
            await ws.board.add_many([{"title": "Refund", "id": id, "backoff": 0} for id in "abcde"])
            await work(ws, paid)
        rotten.positions = [index % position(ws) + 1]
        assert (await coagent.repair(rotten)).voided == rotten.positions
        async with coagent.connect(rotten) as ws:
            await work(ws, paid)
            done = await ws.board.list("done")
        assert [task.result for task in done] == [f"result of {task.id}" for task in done]
        assert sorted(paid) == list("abcde")

    await asyncio.gather(*map(void, range(40)))


@pytest.mark.parametrize("says_goodbye", [True, False])
async def test_a_refused_write_stays_refused_after_a_repair_or_else_is_named(workspace, says_goodbye):
    rotten = Rotten(f"memory://{workspace}")
    async with coagent.connect(rotten) as ws:
        first = await ws.records.put("seat", "ann")
        damaged = position(ws)
        await ws.records.put("seat", "Ann", version=first.version)
        with pytest.raises(coagent.VersionConflict):
            await ws.records.put("seat", "bob")
        if not says_goodbye:
            ws._replica.stop(coagent.Unavailable("It has crashed."))
    rotten.positions = [damaged]

    repair = await coagent.repair(rotten)

    assert (repair.dropped, repair.doubtful) == (1, [] if says_goodbye else [("record", "seat")])
    assert ("seat" in (await read_all(rotten))["records"]) is not says_goodbye


async def test_after_a_repair_a_losing_answer_does_not_win(workspace):
    async def handle(claim):
        async with claim.run() as run:
            return await run.ask("approve", "Refund?")

    rotten = Rotten(f"memory://{workspace}")
    async with coagent.connect(rotten) as ws:
        await ws.board.add("Refund", id="refund")
        await ws.board.work(handle, until_idle=True)
        await ws.runs.answer("refund", "approve", False)
        damaged = position(ws)
        await ws.runs.answer("refund", "approve", True)
    rotten.positions = [damaged]

    await coagent.repair(rotten)

    async with coagent.connect(rotten) as ws:
        assert [question.name for question in await ws.runs.questions()] == ["approve"]


async def test_a_repair_keeps_the_intent_of_an_effect_whose_process_died_in_it(workspace):
    async def die():
        asyncio.get_running_loop().call_soon(ws._replica.stop, coagent.Unavailable("It has crashed."))
        await asyncio.Event().wait()

    rotten = Rotten(f"memory://{workspace}")
    with pytest.raises(coagent.CoagentError):
        async with coagent.connect(rotten) as ws, ws.run("refund") as run:
            damaged = position(ws)
            await run.effect("pay", die)
    rotten.positions = [damaged]

    assert (await coagent.repair(rotten)).doubtful == [("run", "refund")]

    async with coagent.connect(rotten) as ws:
        assert [step.status for step in (await ws.runs.get("refund")).steps] == ["unknown"]
