"""What is damaged, newer, replaced or not ours at all is named, and never misread."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import nats
import pytest

import coagent
from coagent.machine import wire as framing
from coagent_transports.jetstream.names import Names
from coagent_transports.local import LocalServer
from tests.longevity.harm import append, filled, framed, position, read_all, rewrite
from tests.longevity.stores import blob_names, contents, fill, store
from tests.support import Wire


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
