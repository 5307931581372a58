"""What is damaged, newer, replaced or not ours at all is named, and never misread."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import aclosing, closing
from zlib import crc32

import nats
import pytest

import coagent
from coagent.machine import wire as framing
from coagent.machine.compaction import AdoptPacks
from coagent_transports.jetstream.names import Names
from coagent_transports.local import LocalServer
from tests.longevity.stores import LARGE, blob_names, contents, fill, flipped, store, texts
from tests.support import Wire, eventually
from tests.support.links import commands_in


class Rotten(Wire):
    """The entries at `positions` are read with one bit wrong."""

    positions = ()

    async def __call__(self):
        transport = await super().__call__()
        follow = transport.follow

        async def follow_rotten(*start):
            async with aclosing(follow(*start)) as runs:
                async for entries in runs:
                    yield [
                        e._replace(data=flipped(e.data)) if e.position in self.positions else e
                        for e in entries
                    ]

        transport.follow = follow_rotten
        return transport


def framed(body):
    return framing.MARK + crc32(body).to_bytes(4) + body


async def append(url, workspace, *entries):
    async with store(url, workspace) as transport:
        for entry in entries:
            await transport.append(entry)


async def rewrite(url, workspace, name, change=flipped):
    async with store(url, workspace) as transport:
        data = change(await transport.get_blob(name))
        await transport.delete_blob(name)
        if data is not None:
            await transport.put_blob(name, data)


async def read_all(*address):
    async with coagent.connect(*address) as ws:
        return await contents(ws)


async def filled(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        await ws.compact()
        return await contents(ws)


def position(ws):
    return ws._replica.state.position


async def test_stray_messages_and_blobs_are_ignored(url, workspace):
    strays = ["notes", "snapshot-of-mine"]
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        expected = await contents(ws)
        await append(url, workspace, b"hello", b"", b'{"json": 1}', bytes(100), b"\xc1")
        async with store(url, workspace) as transport:
            for name in strays:
                await transport.put_blob(name, b"not ours")
        assert await contents(ws) == expected == await read_all(url, workspace)
        await ws.compact()
    assert await read_all(url, workspace) == expected
    assert set(strays) < set(await blob_names(url, workspace))


async def test_an_entry_of_a_newer_format_stops_every_replica_and_cannot_be_repaired_away(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await append(url, workspace, framed(bytes([framing.FORMAT + 1]) + b"anything"))
        with pytest.raises(coagent.UpgradeRequired, match="format 2"):
            await ws.records.put("key", 1)
    for attempt in (read_all, coagent.repair):
        with pytest.raises(coagent.UpgradeRequired):
            await attempt(url, workspace)


async def test_a_snapshot_of_a_newer_format_is_refused(url, workspace):
    await filled(url, workspace)
    newest = (await blob_names(url, workspace, "snapshot-"))[-1]
    await rewrite(url, workspace, newest, lambda data: framed(bytes([framing.FORMAT + 1]) + data[9:]))
    with pytest.raises(coagent.UpgradeRequired):
        await read_all(url, workspace)


async def test_a_rolled_back_file_raises_history_changed(tmp_path):
    path = tmp_path / "state.db"
    async with coagent.connect(path) as ws:
        await ws.records.put("kept", 1)
        kept = position(ws)
        await ws.records.put("rolled back", 1)
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("DELETE FROM log_1 WHERE position > ?", (kept,))
        with pytest.raises(coagent.HistoryChanged):
            await ws.records.put("next", 1)
    assert "rolled back" not in (await read_all(path))["records"]


async def test_a_server_restored_from_a_backup_raises_history_changed(nats_binary, tmp_path):
    def restart(source, target):
        server.stop()
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target)
        server.start()

    data, backup = tmp_path / "server" / "jetstream", tmp_path / "backup"
    with LocalServer(data.parent) as server:
        async with coagent.connect(server.url) as ws:
            await ws.records.put("kept", 1)
            await asyncio.to_thread(restart, data, backup)
            await ws.records.put("rolled back", 1)
            await asyncio.to_thread(restart, backup, data)
            with pytest.raises(coagent.HistoryChanged):
                await ws.records.put("next", 1)
        assert list((await read_all(server.url))["records"]) == ["kept"]


async def test_a_replaced_file_raises_history_changed(tmp_path):
    path = tmp_path / "state.db"
    async with coagent.connect(path) as ws:
        await ws.records.put("first", 1)
        await ws.export(tmp_path / "copy.db")
        os.replace(tmp_path / "copy.db", path)
        with pytest.raises(coagent.HistoryChanged):
            await ws.records.put("key", 1)


async def test_a_replaced_stream_raises_history_changed(nats_server, workspace):
    names = Names(workspace.encode())
    async with (
        coagent.connect(nats_server.url, workspace) as ws,
        await nats.connect(nats_server.url) as admin,
    ):
        await fill(ws)
        await ws.compact()
        await admin.jetstream().delete_stream(names.log)
        with pytest.raises(coagent.HistoryChanged, match="snapshot-"):
            await read_all(nats_server.url, workspace)
        with pytest.raises(coagent.HistoryChanged):
            await ws.records.put("key", 1)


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


async def test_a_damaged_snapshot_gives_way_to_the_previous_one(url, workspace):
    expected = await filled(url, workspace)
    await rewrite(url, workspace, (await blob_names(url, workspace, "snapshot-"))[-1])
    assert await read_all(url, workspace) == expected


async def test_a_listing_that_is_stale_for_a_while_is_not_taken_for_damage(workspace):
    url, stale = f"memory://{workspace}", iter(range(15))
    expected = await filled(url, "default")

    async def opener():
        async def list_blobs(prefix):
            return await real(prefix) if next(stale, None) is None else []

        transport = await Wire(url)()
        real, transport.list_blobs = transport.list_blobs, list_blobs
        return transport

    assert await read_all(opener) == expected


async def test_with_every_snapshot_damaged_one_is_named(workspace):
    url = f"memory://{workspace}"
    await filled(url, workspace)
    for name in await blob_names(url, workspace, "snapshot-"):
        await rewrite(url, workspace, name)
    with pytest.raises(coagent.Damaged, match=name):
        await read_all(url, workspace)
    with pytest.raises(coagent.CoagentError, match="Restore a copy"):
        await coagent.repair(url, workspace)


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
