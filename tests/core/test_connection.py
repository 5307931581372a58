"""Connecting, sending, reading and watching."""

import asyncio
import os
import socket
import sqlite3
import stat
from contextlib import aclosing, closing

import pytest

import coagent
from coagent import CoagentError, EventsMissed, Indeterminate, InvalidValue, Unavailable
from coagent_transports import open_transport
from tests.support import Wire, eventually


async def connect_and_write(*arguments, **options):
    async with coagent.connect(*arguments, **options) as ws:
        return await ws.records.increment("visits")


async def test_the_url_defaults_to_the_environment_then_to_a_file_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await connect_and_write()
    monkeypatch.setenv("COAGENT_URL", "named.db")
    await connect_and_write()
    assert await connect_and_write(tmp_path / ".coagent/state.db") == 2
    assert await connect_and_write(tmp_path / "named.db") == 2


async def test_workspaces_with_similar_names_share_nothing(url, workspace):
    for name in ("a.b", "a_b", "A.B", "a b", "*", "é"):
        assert await connect_and_write(url, workspace + name) == 1


@pytest.mark.parametrize("url", ["redis://127.0.0.1", "nats://", "nats://127.0.0.1:port", "memory://", "", 7])
async def test_a_wrong_url_is_refused_and_creates_nothing(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidValue):
        await connect_and_write(url)
    assert list(tmp_path.iterdir()) == []


async def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Unavailable, match=address) as raised:
            await connect_and_write(f"nats://ann:hunter2@{address}")
    assert "hunter2" not in str(raised.value)


def make_a_strangers_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("create table customers (name)")


@pytest.mark.parametrize("make", [make_a_strangers_database, lambda path: path.write_text("Dear diary")])
async def test_a_file_that_is_not_ours_is_named_and_left_as_it_was(tmp_path, make):
    make(path := tmp_path / "theirs.db")
    before = path.read_bytes()
    with pytest.raises(CoagentError, match=r"theirs\.db"):
        await connect_and_write(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: before}


async def test_files_that_we_create_are_for_their_owner_only(tmp_path):
    wire, umask = Wire(tmp_path / "new/state.db"), os.umask(0)
    try:
        async with coagent.connect(wire, tuning=coagent.Tuning(outbox=tmp_path / "outbox")) as ws:
            await ws.records.put("key", 1)
            await ws.export(tmp_path / "copy.db")
            with wire.cut():
                (await ws.case("ticket", fresh=False)).note("Private")
                await eventually(lambda: any(path.is_file() for path in tmp_path.glob("outbox/**/*")))
                modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    assert {path: oct(mode) for path, mode in modes.items() if mode & 0o077} == {}


async def test_a_closed_workspace_says_so_and_leaves_no_task_behind(store):
    before = asyncio.all_tasks()
    async with coagent.connect(store) as ws:
        case = await ws.case("ticket")
        await ws.board.claim()
        waiting = asyncio.create_task(ws.board.claim(wait=None))
    for call in (waiting, ws.records.get("a"), ws.records.put("a", 1), ws.board.counts(fresh=False)):
        with pytest.raises(CoagentError, match="closed"):
            await call
    with pytest.raises(CoagentError, match="closed"):
        case.note("Would be lost")
    assert asyncio.all_tasks() <= before


async def test_concurrent_writes_share_entries_and_keep_their_order(ws, wire):
    wire.sent.clear()
    totals = await asyncio.gather(*(ws.records.increment("n") for _ in range(200)))
    assert totals == list(range(1, 201))
    assert len(wire.batches()) <= 2


async def test_a_lost_append_is_sent_again_and_repeats_count_once(ws, wire, store):
    wire.sent.clear()
    with wire.lossy():
        increment = asyncio.create_task(ws.records.increment("n"))
        await eventually(lambda: wire.sent)
    assert await increment == 1
    async with wire.holding() as late:
        late += wire.sent
    assert await connect_and_write(store) == (await ws.records.get("n")).value == 1


async def test_a_timeout_says_truly_whether_the_write_may_have_happened(store, other):
    wire = Wire(store)
    async with coagent.connect(wire, timeout=0.7) as ws:
        with wire.cut(), pytest.raises(Unavailable):
            await ws.records.put("never sent", 1)
        with wire.deaf():
            sent = asyncio.create_task(ws.records.put("sent", 1))
            await eventually(lambda: other.records.get("sent"))
            with pytest.raises(Unavailable):
                await ws.records.put("queued behind it", 1)
            with pytest.raises(Indeterminate):
                await sent
    assert [record.key for record in await other.records.list()] == ["sent"]


async def test_a_read_waits_for_earlier_writes_unless_it_is_told_not_to(ws, wire, other):
    with wire.deaf():
        await other.records.put("a", 1)
        read = asyncio.create_task(ws.records.get("a"))
        assert await ws.records.get("a", fresh=False) is None
        assert not (await asyncio.wait([read], timeout=0.05))[0]
    assert (await read).value == 1


async def test_a_stray_message_in_the_log_is_ignored(ws, store):
    stranger = await open_transport(store, "default")
    await stranger.append(b'{"hello": "world"}')
    await stranger.close()
    assert (await ws.records.increment("visits"), await connect_and_write(store)) == (1, 2)


async def test_watch_tells_what_changed_by_whom_and_resumes_from_any_cursor(ws, other):
    async with aclosing(other.watch()) as watching:
        await ws.board.add("Task", id="t")
        async with await ws.board.claim():
            (await ws.case("ticket")).note("Seen")
            await ws.records.put("a", 1)
        events = [await anext(watching) for _ in range(5)]
    assert [(event.kind, event.name, event.author) for event in events] == [
        (kind, name, "ann")
        for kind, name in [("task", "t"), ("task", "t"), ("case", "ticket"), ("record", "a"), ("task", "t")]
    ]
    assert [event.action for event in events if event.kind == "task"] == ["added", "claimed", "done"]
    for index, cursor in enumerate([0, *(event.cursor for event in events[:-1])]):
        async with aclosing(ws.watch(after=cursor)) as again:
            assert await anext(again) == events[index]


async def test_watch_raises_rather_than_skip_what_the_log_no_longer_holds(ws, store):
    await ws.records.put("a", 1)
    await ws.compact()
    async with coagent.connect(store) as late:
        with pytest.raises(EventsMissed):
            await anext(late.watch(after=0))
        with pytest.raises(InvalidValue, match="not from this workspace"):
            await anext(late.watch(after=10**6))


async def test_a_watcher_that_falls_far_behind_misses_nothing(ws):
    async with aclosing(ws.watch()) as watching:
        for start in range(0, 6000, 100):
            await ws.board.add_many([{"title": "Task", "id": str(n)} for n in range(start, start + 100)])
        assert [(await anext(watching)).name for _ in range(6000)] == list(map(str, range(6000)))


async def test_a_write_that_waits_for_its_blob_holds_back_those_behind_it(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        large, small = await asyncio.gather(ws.records.put("a", bytes(3_000_000)), ws.records.put("b", 1))
    assert large.version < small.version


async def test_a_write_whose_caller_is_cancelled_before_it_is_sent_never_happens(ws, wire):
    with wire.cut(), pytest.raises(TimeoutError):
        await asyncio.wait_for(ws.records.put("a", 1), 0.05)
    await ws.records.put("b", 1)
    assert [record.key for record in await ws.records.list()] == ["b"]


@pytest.mark.parametrize("url", [None, "nats-1.internal"])
@pytest.mark.parametrize("login", [{"user": "ann", "password": "hunter2"}, {"tls_ca": "ca.pem"}, {}])
async def test_a_login_never_ends_up_on_a_private_file(tmp_path, monkeypatch, url, login):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COAGENT_URL", raising=False)
    monkeypatch.setenv("COAGENT_NATS_TOKEN", "sesame")
    with pytest.raises(coagent.InvalidValue, match="local file"):
        async with coagent.connect(url if login else None, **login):
            pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", [{"tls_ca": ""}, {"credentials": 5}, {"tls": True}], ids=str)
async def test_a_tls_or_login_option_of_the_wrong_kind_is_refused(nats_server, option):
    with pytest.raises(coagent.InvalidValue, match=f"{next(iter(option))} must be"):
        async with coagent.connect(nats_server.url, **option):
            pass
