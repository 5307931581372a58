import asyncio
import os
import time
from dataclasses import dataclass

import pytest

import coagent
from coagent import limits
from tests.longevity.stores import LARGE, OFTEN, contents, fill, texts


async def test_an_export_is_one_private_file_that_opens_as_a_workspace(url, workspace, tmp_path):
    path = tmp_path / "copies" / "copy.db"
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        (await ws.case("ticket")).note("not flushed yet")
        await ws.export(path)
        assert list(path.parent.iterdir()) == [path]
        assert path.stat().st_mode & 0o777 == 0o600
        expected = await contents(ws)
        async with coagent.connect(path) as copy:
            assert await contents(copy) == expected
            await (await copy.board.claim("ready")).complete()
        assert await contents(ws) == expected


async def test_an_export_is_consistent_while_others_write_and_compact(url, workspace, tmp_path):
    async def transfer(ws):
        for number in range(1, 10_000):
            (await ws.case("ledger", fresh=False)).note(str(number))
            async with ws.transaction() as tx:
                for key in "ab":
                    await tx.get(key)
                    tx.put(key, (number, LARGE))
            going.set()

    going = asyncio.Event()
    async with coagent.connect(url, workspace, tuning=OFTEN) as writer, coagent.connect(url, workspace) as ws:
        writing = asyncio.create_task(transfer(writer))
        for name in ("1.db", "2.db", "3.db"):
            await going.wait()
            going.clear()
            await ws.export(tmp_path / name)
        assert not writing.done()
        writing.cancel()
    for name in ("1.db", "2.db", "3.db"):
        async with coagent.connect(tmp_path / name) as copy:
            a, b = await copy.records.list()
            assert a.value == b.value
            assert len(texts(await copy.case("ledger"))) - a.value[0] in (0, 1)


async def test_a_team_moves_to_nats_and_back_and_its_numbers_keep_rising(nats_server, workspace, tmp_path):
    async def numbers(ws):
        async with ws.lease("name") as lease:
            await ws.records.increment("moves")
            return [lease.token, (await ws.records.get("moves")).version]

    seen, expected = [], None
    for stop, url in enumerate([tmp_path / "first.db", nats_server.url, tmp_path / "last.db"]):
        async with coagent.connect(url, workspace) as ws:
            if stop:
                await ws.restore(tmp_path / f"{stop}.db")
                assert await contents(ws) == expected
            else:
                await fill(ws)
            seen += await numbers(ws)
            assert await ws.records.increment("spent", 5, key="once") == 5
            expected = await contents(ws)
            await ws.export(tmp_path / f"{stop + 1}.db")
    assert seen == sorted(set(seen))


async def test_claims_and_timers_carry_over(url, workspace, tmp_path):
    async with coagent.connect(tmp_path / "source.db") as source:
        await source.board.add_many([{"title": "Task", "id": id} for id in ("detached", "held")])
        detached = await source.board.claim("detached", detached=True, ttl=3600)
        await source.records.put("lasting", 1, ttl=3600)
        async with await source.board.claim("held", ttl=0.2) as held:
            await source.export(tmp_path / "copy.db")
    async with coagent.connect(url, workspace) as ws:
        await ws.restore(tmp_path / "copy.db")
        await (await ws.board.resume(detached.token)).complete()
        assert (await ws.board.claim(wait=30)).token > held.token
        record = await ws.records.get("lasting")
        assert 3599 < (record.expires - record.time).total_seconds() < 3720


async def test_connections_that_are_open_already_see_a_restore(url, workspace, tmp_path):
    async with coagent.connect(tmp_path / "source.db", "team") as source:
        await fill(source)
    async with coagent.connect(url, workspace) as ws, coagent.connect(url, workspace) as worker:
        case, claiming = await worker.case("ticket"), asyncio.create_task(worker.board.claim(wait=None))
        await worker.refresh()
        await ws.restore(tmp_path / "source.db", workspace="team")
        assert (await claiming).task.payload == LARGE
        await worker.refresh()
        assert case.get("refund") == 40


async def test_a_workspace_larger_than_the_send_queue_can_be_copied(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE_BYTES", limits.MIB)
    async with coagent.connect(f"memory://{workspace}") as ws:
        for number in range(30):
            await ws.records.put(str(number), LARGE[:50_000])
        await ws.export(tmp_path / "copy.db")
        async with coagent.connect(f"memory://{workspace}", "restored") as restored:
            await restored.restore(tmp_path / "copy.db")
            assert await contents(restored) == await contents(ws)


async def test_nothing_is_overwritten(url, workspace, tmp_path):
    path = tmp_path / "copy.db"
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("key", "exported")
        await ws.export(path)
        await ws.records.update("key", str.upper)
        exported = path.read_bytes()
        with pytest.raises(coagent.InvalidState, match="exists"):
            await ws.export(path)
        assert path.read_bytes() == exported
        with pytest.raises(coagent.InvalidState, match="empty"):
            await ws.restore(path)
        assert (await ws.records.get("key")).value == "EXPORTED"


async def test_restoring_from_the_wrong_place_says_so(workspace, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database")
    async with coagent.connect(tmp_path / "source.db", "team") as source:
        await source.records.put("key", 1)
    async with coagent.connect(f"memory://{workspace}") as ws:
        with pytest.raises(coagent.NotFound):
            await ws.restore(tmp_path / "absent.db")
        with pytest.raises(coagent.CoagentError, match=r"notes\.txt"):
            await ws.restore(tmp_path / "notes.txt")
        with pytest.raises(coagent.InvalidState, match="'default'"):
            await ws.restore(tmp_path / "source.db")
    assert (tmp_path / "notes.txt").read_text() == "not a database"


@dataclass
class Dollars:
    dollars: int


@coagent.schema(version=2, migrations={1: lambda old: {"cents": old["dollars"] * 100}})
@dataclass
class Cents:
    cents: int


async def test_new_code_migrates_old_records_and_old_code_refuses_new_ones(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("price", Dollars(5))
        await ws.compact()
    async with coagent.connect(url, workspace) as ws:
        assert [record.value for record in await ws.records.list(type=Cents)] == [Cents(500)]
        assert (await ws.records.get("price", type=Dollars)).value == Dollars(5)
        await ws.records.update("price", lambda price: Cents(price.cents + 1), type=Cents)
        with pytest.raises(coagent.UpgradeRequired):
            await ws.records.get("price", type=Dollars)
        with pytest.raises(coagent.UpgradeRequired):
            await ws.records.update("price", lambda _: Dollars(0), type=Dollars)
        assert (await ws.records.get("price", type=Cents)).value == Cents(501)


@pytest.mark.parametrize("is_writable", [True, False])
async def test_a_restore_neither_changes_nor_ages_the_copy(workspace, tmp_path, monkeypatch, is_writable):
    path = tmp_path / "backups" / "copy.db"
    async with coagent.connect(f"memory://{workspace}") as ws:
        await ws.records.put("token", 1, ttl=3600)
        await ws.export(path)
    before = path.read_bytes()
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 7200 * 10**9)
    monkeypatch.setattr(os, "access", lambda *_: is_writable)  # root may write anything

    async with coagent.connect(tmp_path / "new.db") as ws:
        await ws.restore(path)
        assert (await ws.records.get("token")).value == 1
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


async def test_neither_an_empty_workspace_nor_a_url_passes_for_a_backup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with coagent.connect("memory://no-backup", "mvoed") as ws:
        with pytest.raises(coagent.InvalidState, match="'mvoed'"):
            await ws.export("copy.db")
        await ws.records.put("key", 1)
        with pytest.raises(coagent.InvalidValue, match="not a URL"):
            await ws.export("nats://127.0.0.1:4222")
    assert not list(tmp_path.iterdir())
