import asyncio
import json
import logging
import shutil
import time

import nats
import pytest

from coagent_transports import BlobMissing, Full, Interrupted, Replaced, Trimmed, Unreachable, Unsuitable
from coagent_transports.conformance import append_numbers, read_log
from coagent_transports.jetstream import connection, consumer, dialing
from coagent_transports.jetstream.names import Names
from coagent_transports.local import Link, LocalServer


@pytest.fixture
def names(workspace):
    return Names(workspace.encode())


async def test_a_server_that_is_down_is_named_and_another_is_used(connect, nats_server, tmp_path):
    down = LocalServer(tmp_path)
    with pytest.raises(Unreachable, match=f"{down.url}: Connection refused"):
        await connect(down.url)
    with Link(nats_server.url) as silent:
        silent.stall()
        assert await (await connect(f"{down.url},{silent.url},{nats_server.url}")).newest() == 0


async def test_a_silent_server_is_given_up_on(connect, nats_server, monkeypatch):
    monkeypatch.setattr(dialing, "STEP_SECONDS", 0.1)
    with Link(nats_server.url) as link, pytest.raises(Unreachable, match="does not answer"):
        link.stall()
        await connect(link.url)


@pytest.mark.parametrize("version", ["2.9.25", "2.10.22"])
async def test_an_old_server_is_refused(connect, version):
    async def greet(reader, writer):
        writer.write(b"INFO %b\r\nPONG\r\n" % json.dumps({"version": version}).encode())
        heard.set_result(await reader.read())
        writer.close()

    heard = asyncio.get_running_loop().create_future()
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        with pytest.raises(Unsuitable, match=f"too old.*{version}.*2.10.23"):
            await connect(f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        assert b"PUB" not in await heard


async def test_a_server_without_jetstream_is_refused(connect, nats_binary, tmp_path):
    with (
        LocalServer(tmp_path, config="jetstream: false") as server,
        pytest.raises(Unsuitable, match="JetStream"),
    ):
        await connect(server.url)


async def test_a_lone_server_cannot_give_three_replicas(connect, nats_server):
    with pytest.raises(Unsuitable, match="replicas"):
        await connect(nats_server.url, replicas=3)


async def test_entries_and_blobs_keep_under_a_small_max_payload(connect, nats_binary, tmp_path):
    with LocalServer(tmp_path, config="max_payload: 65536") as server:
        transport = await connect(server.url)
        await transport.append(bytes(transport.max_entry))
        await transport.put_blob("large", bytes(500_000))
        assert await transport.get_blob("large") == bytes(500_000)
        assert len((await read_log(transport, 1))[0].data) == transport.max_entry


async def test_workspaces_share_one_connection_until_the_last_closes(connect, own_server):
    *others, last = await asyncio.gather(*(connect(own_server.url, str(name)) for name in range(4)))
    for transport in others:
        await transport.close()
    await last.append(b"x")
    assert own_server.monitor("varz")["total_connections"] == 1
    await last.close()
    while own_server.monitor("varz")["connections"]:
        await asyncio.sleep(0.01)


async def test_an_outage_refuses_appends_quietly_and_following_resumes(connect, own_server, persist, caplog):
    transport = await connect(own_server.url)
    await transport.append(b"before")
    following = transport.follow()
    await anext(following)
    waiting = asyncio.ensure_future(anext(following))
    own_server.kill()
    with pytest.raises((Interrupted, Unreachable)):
        await transport.append(b"at the crash")
    for _ in range(10):
        with pytest.raises(Unreachable):
            await transport.append(b"during")
        await asyncio.sleep(0.02)
    own_server.start()
    await persist(transport.append, b"after")
    assert [(entry.position, entry.data) for entry in await waiting] == [(2, b"after")]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
    await following.aclose()


async def test_pings_find_a_dead_link_and_close_does_not_wait_for_it(connect, nats_server, monkeypatch):
    monkeypatch.setattr(dialing, "PING_SECONDS", 0.1)
    with Link(nats_server.url) as link:
        transport = await connect(link.url)
        link.stall()
        with pytest.raises(Interrupted, match="connection to NATS was lost"):
            await transport.put_blob("stuck", bytes(8_000_000))
        await transport.close()


async def test_an_append_without_an_answer_may_still_commit(connect, nats_server, monkeypatch):
    monkeypatch.setattr("coagent_transports.jetstream.transport.APPEND_SECONDS", 0.1)
    with Link(nats_server.url) as link:
        transport = await connect(link.url)
        link.stall()
        with pytest.raises(Interrupted):
            await transport.append(b"late")
        link.heal()
        assert (await read_log(transport, 1))[0].data == b"late"


async def test_one_consumer_lasts_through_pulls_idleness_and_a_blocked_loop(
    connect, nats_server, operator, names, monkeypatch
):
    monkeypatch.setattr(consumer, "ENTRIES_PER_PULL", 3)
    monkeypatch.setattr(consumer, "BYTES_PER_PULL", 0)
    transport = await connect(nats_server.url)
    following = asyncio.create_task(read_log(transport, 13))
    for size in [1, 900_000] * 3 + [900_000] * 3 + [1] * 3:
        await transport.append(bytes(size))
    while not (before := await operator.consumers_info(names.log)):
        await asyncio.sleep(0.01)
    time.sleep(4 * consumer.HEARTBEAT_SECONDS)
    await asyncio.sleep(2 * connection.TICK_SECONDS)
    (after,) = await operator.consumers_info(names.log)
    assert after.name == before[0].name and after.num_waiting <= 1
    await transport.append(b"last")
    assert len(await following) == 13


@pytest.mark.parametrize("dropped", [b"2", b"3"])
async def test_a_dropped_delivery_is_fetched_again(connect, nats_server, monkeypatch, dropped):
    receive, to_drop = consumer.Consumer._receive, [dropped]

    def lossy(self, subject, reply, data, headers):
        to_drop.pop() if data in to_drop else receive(self, subject, reply, data, headers)

    monkeypatch.setattr(consumer.Consumer, "_receive", lossy)
    entries = await append_numbers(await connect(nats_server.url), 3)
    assert [entry.data for entry in entries] == [b"1", b"2", b"3"] and not to_drop


async def test_a_trim_under_a_running_follower_is_not_skipped(connect, nats_server, monkeypatch):
    monkeypatch.setattr(consumer, "ENTRIES_PER_PULL", 1)
    transport = await connect(nats_server.url)
    await append_numbers(transport, 9)
    following = transport.follow()
    seen = list(await anext(following))
    await transport.trim(8)
    with pytest.raises(Trimmed):
        async for batch in following:
            seen += batch
    assert [entry.position for entry in seen] in ([1], [1, 2])


@pytest.mark.parametrize("remade", [False, True])
async def test_a_deleted_log_is_never_spliced_to_a_new_one(connect, nats_server, operator, names, remade):
    old = await connect(nats_server.url)
    await old.append(b"old")
    following = old.follow()
    await anext(following)
    await operator.delete_stream(names.log)
    if remade:
        new = await connect(nats_server.url)
        await append_numbers(new, 3)
        assert new.history != old.history
    with pytest.raises(Unreachable):
        await old.append(b"stray")
    for call in (anext(following), old.newest(), old.trim(3)):
        with pytest.raises(Replaced):
            await call


async def test_a_server_restored_from_a_backup_is_noticed(connect, own_server, persist, tmp_path):
    transport, store = await connect(own_server.url), own_server.directory / "jetstream"
    await transport.append(b"kept")
    own_server.stop()
    shutil.copytree(store, tmp_path / "backup")
    own_server.start()
    await persist(transport.append, b"forgotten")
    following = transport.follow(1)
    await anext(following)
    own_server.stop()
    shutil.rmtree(store)
    shutil.move(tmp_path / "backup", store)
    own_server.start()
    for data in (b"another second", b"third"):
        await persist(transport.append, data)
    with pytest.raises(Replaced):
        await anext(following)


async def test_a_blob_that_lacks_a_part_is_missing(connect, nats_server, operator, names):
    transport = await connect(nats_server.url)
    await transport.put_blob("cut", bytes(2_000_000))
    await operator.purge_stream(names.blobs, subject=f"{names.blob_subjects}._cut.cut.{2**19}")
    with pytest.raises(BlobMissing):
        await transport.get_blob("cut")
    assert await transport.list_blobs() == ["cut"]


async def test_putting_a_blob_again_takes_no_more_room(connect, nats_server, operator, names):
    transport = await connect(nats_server.url)
    await asyncio.gather(*(transport.put_blob("same", bytes(1_000_000)) for _ in range(3)))
    assert (await operator.stream_info(names.blobs)).state.bytes < 1_100_000
    await transport.delete_blob("same")
    assert (await operator.stream_info(names.blobs)).state.bytes == 0


@pytest.mark.parametrize("limited", ["stream", "account"])
async def test_a_full_store_is_named_and_drops_nothing(connect, nats_binary, tmp_path, names, limited):
    account = (
        "accounts { A { jetstream { max_file: 100000 }, users: [{user: a, password: a}] } }, no_auth_user: a"
    )
    with LocalServer(tmp_path, config=account if limited == "account" else "") as server:
        transport, stored = await connect(server.url), 0
        if limited == "stream":
            async with await nats.connect(server.url) as client:
                config = (await client.jetstream().stream_info(names.log)).config
                await client.jetstream().update_stream(config, max_bytes=100_000)
        with pytest.raises(Full):
            for _ in range(100):
                await transport.append(bytes(10_000))
                stored += 1
        assert len(await read_log(transport, stored)) == stored == await transport.newest()
