import resource

import nats
import pytest

import coagent
from coagent_transports import Full, open_transport
from coagent_transports.jetstream.names import Names
from tests.longevity.stores import LARGE, OFTEN, texts
from tests.support import Child


async def write_until_full(ws, value):
    acknowledged = {}
    with pytest.raises(coagent.StoreFull, match="Make room"):
        for key in map(str, range(1000)):
            acknowledged[key] = (await ws.records.put(key, value)).value
    assert acknowledged
    return acknowledged


async def values(ws):
    return {record.key: record.value for record in await ws.records.list()}


async def fill_the_disk(parent, path, value):
    async with coagent.connect(path) as ws:
        case = await ws.case("ticket")
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
        acknowledged = await write_until_full(ws, value)
        case.note("x" * 200_000)
        with pytest.raises(coagent.StoreFull):
            await ws.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        await ws.records.put("after", 1)
    return acknowledged


@pytest.mark.parametrize("size", [20_000, 100_000])
async def test_a_full_disk_is_named_and_loses_nothing(tmp_path, size):
    with Child(fill_the_disk, tmp_path / "state.db", LARGE[:size]) as child:
        acknowledged = await child.result()
    async with coagent.connect(tmp_path / "state.db") as ws:
        assert await values(ws) == acknowledged | {"after": 1}
        assert texts(await ws.case("ticket")) == ["x" * 200_000]


async def limit_stream(url, name, max_bytes):
    async with await nats.connect(url) as admin:
        config = (await admin.jetstream().stream_info(name)).config
        await admin.jetstream().update_stream(config, max_bytes=max_bytes)


@pytest.mark.parametrize(("stream", "size"), [("log", 20_000), ("blobs", 100_000)])
async def test_a_full_stream_is_named_can_be_read_and_loses_nothing(nats_server, workspace, stream, size):
    url, name = nats_server.url, getattr(Names(workspace.encode()), stream)
    async with coagent.connect(url, workspace) as ws:
        await limit_stream(url, name, 300_000)
        acknowledged = await write_until_full(ws, LARGE[:size])
        async with coagent.connect(url, workspace) as reader:
            assert await values(reader) == acknowledged
        await limit_stream(url, name, -1)
        await ws.records.put("after", 1)
        assert await values(ws) == acknowledged | {"after": 1}


async def test_a_log_without_a_free_byte_can_be_exported(nats_server, workspace, tmp_path):
    url = nats_server.url
    async with coagent.connect(url, workspace) as ws:
        await limit_stream(url, Names(workspace.encode()).log, 4000)
        with pytest.raises(coagent.StoreFull):
            while True:
                total = await ws.records.increment("n")
    async with coagent.connect(url, workspace) as ws:
        await ws.export(tmp_path / "copy.db")
    async with coagent.connect(tmp_path / "copy.db") as copy:
        assert await values(copy) == {"n": total}


async def test_a_compaction_without_room_warns_and_writes_go_on(nats_server, workspace, caplog):
    url = nats_server.url
    async with coagent.connect(url, workspace, tuning=OFTEN) as ws:
        await limit_stream(url, Names(workspace.encode()).blobs, 1000)
        for key in "abc":
            await ws.records.put(key, LARGE[:5000])
    assert "Make room" in caplog.text
    async with coagent.connect(url, workspace) as ws:
        assert await values(ws) == dict.fromkeys("abc", LARGE[:5000])


async def test_a_store_with_no_room_for_blobs_says_so_and_takes_small_writes(url, workspace):
    async def opener():
        async def refuse(name, data):
            raise Full("the blob store is at its limit")

        transport = await open_transport(url, workspace)
        transport.put_blob = refuse
        return transport

    async with coagent.connect(opener) as ws:
        await ws.board.add("Report", id="t", max_attempts=1)
        claim = await ws.board.claim()
        with pytest.raises(coagent.StoreFull, match="at its limit"):
            await claim.complete("x" * 100_000)

        assert "at its limit" in (await ws.board.get("t")).error
        assert await ws.prune(older_than=0) == 1
