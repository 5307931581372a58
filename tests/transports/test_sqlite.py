import asyncio
import contextlib
import fcntl
import os
import random
import re
import shutil
import sqlite3
import sys
import threading
from asyncio.subprocess import PIPE

import pytest

from coagent_transports import BadAddress, Replaced, Unreachable, Unsuitable
from coagent_transports.conformance import append_numbers, read_log
from coagent_transports.sqlite import database, nudges, tables
from coagent_transports.sqlite import transport as sqlite_transport


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
async def spawn(workspace):
    """Runs the body of an async function in another process, where `connect()` opens the workspace."""
    children = []

    async def spawn(path, body):
        code = (
            "import asyncio, os, sys\nfrom coagent_transports import *\n"
            f"connect = lambda path={str(path)!r}: open_transport(path, {workspace!r})\n"
            f"async def main():\n{body}\nasyncio.run(main())"
        )
        children.append(
            await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdin=PIPE, stdout=PIPE)
        )
        return children[-1]

    yield spawn
    for child in children:
        if child.returncode is None:
            child.kill()
        await child.communicate()


def files(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


async def test_everything_made_is_for_the_owner_only(connect, tmp_path):
    await (await connect(tmp_path / "a/b/state.db")).append(b"x")
    made = list(tmp_path.rglob("*"))
    assert any(file.is_socket() for file in made) and any(file.name.endswith("-wal") for file in made)
    assert [file for file in made if file.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("kind", ["x", "text " * 500, "delete", "wal"], ids=lambda kind: kind[:6])
async def test_a_file_that_is_not_ours_is_refused_and_untouched(connect, path, kind):
    if kind in ("delete", "wal"):
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript(f"PRAGMA journal_mode = {kind}; CREATE TABLE theirs (x)")
    else:
        path.write_text(kind)
    before = files(path.parent)
    with pytest.raises(Unsuitable, match="not a coagent file"):
        await connect(path)
    assert files(path.parent) == before


async def test_an_empty_file_is_taken_but_no_folder_can_lie_under_it(connect, path):
    path.touch()
    with pytest.raises(BadAddress, match="Not a directory"):
        await connect(path / "below.db")
    assert await (await connect(path)).newest() == 0


async def test_after_the_last_close_the_file_alone_is_a_whole_copy(connect, path):
    transports = [await connect(path) for _ in range(4)]
    entries = await append_numbers(transports[0], 3)
    await asyncio.gather(*(transport.close() for transport in transports))
    assert list(path.parent.iterdir()) == [path]
    assert await read_log(await connect(path.rename(path.with_name("moved?#%.db"))), 3) == entries


async def test_processes_that_open_a_new_file_at_once_all_succeed(spawn, tmp_path):
    body = """
        for line in sys.stdin:
            transport = await connect(line.strip())
            await transport.append(b"x")
            await transport.close()
            print(transport.history, flush=True)"""
    children = [await spawn("", body) for _ in range(8)]
    for attempt in range(20):
        for child in children:
            child.stdin.write(b"%b/%d.db\n" % (bytes(tmp_path), attempt))
        (history,) = {await child.stdout.readline() for child in children}
        assert history.strip().isalnum()


async def test_busy_writers_starve_nobody(spawn, connect, path):
    body = """
        transport = await connect()
        print(flush=True)
        while True:
            await transport.append(b"busy")"""
    for child in [await spawn(path, body) for _ in range(4)]:
        await child.stdout.readline()
    transport = await connect(path)
    for _ in range(20):
        await transport.append(b"mine")
    log = await read_log(transport, await transport.newest())
    assert sum(entry.data == b"mine" for entry in log) == 20


async def test_a_held_lock_gives_unreachable_while_reads_and_close_go_on(connect, path, monkeypatch):
    transport = await connect(path)
    await append_numbers(transport, 2)
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.2)
    monkeypatch.setattr(database, "CLOSE_SECONDS", 0.2)
    with open(f"{path}-locks/write") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        appending = asyncio.create_task(transport.append(b"refused"))
        await asyncio.sleep(0)
        assert await transport.newest() == 2 and not appending.done()
        with pytest.raises(Unreachable, match="locked"):
            await appending
        await transport.close()
    monkeypatch.undo()
    assert await (await connect(path)).newest() == 2


async def test_a_waiter_that_was_stopped_in_the_queue_blocks_nobody(connect, path):
    transport = await connect(path)
    with open(f"{path}-locks/queue") as queue:
        fcntl.flock(queue, fcntl.LOCK_SH)
        assert len(await append_numbers(transport, 2)) == 2


async def test_writes_leave_the_loop_while_the_disk_is_slow(connect, path, monkeypatch):
    transport, on_loop, append = await connect(path), [], tables.Tables.append
    here = threading.current_thread()

    def noting_append(*arguments):
        on_loop.append(threading.current_thread() is here)
        append(*arguments)

    monkeypatch.setattr(tables.Tables, "append", noting_append)
    for quick_seconds in (60, 60, 0, 0, 0, 0, 0):
        monkeypatch.setattr(sqlite_transport, "QUICK_SECONDS", quick_seconds)
        await transport.append(b"x")
    assert on_loop == [False, True, True, True, True, False, False]


async def test_every_commit_is_synced(connect, path):
    file = (await connect(path))._database
    for run in (file.read, file.write):
        assert await run(lambda db: db.execute("PRAGMA synchronous").fetchone()) == (2,)


async def test_a_nudge_wakes_another_process_even_on_a_deep_path(connect, spawn, tmp_path, monkeypatch):
    monkeypatch.setattr(nudges, "POLL_SECONDS", 3600)
    monkeypatch.setattr(nudges, "POLL_SECONDS_WITHOUT_SOCKET", 3600)
    path = tmp_path / ("deep" * 50) / "state.db"
    following = asyncio.create_task(read_log(await connect(path), 1))
    await spawn(path, "  await (await connect()).append(b'hello')")
    assert (await following)[0].data == b"hello"


async def test_the_poll_finds_what_no_nudge_announced(connect, path, monkeypatch):
    monkeypatch.setattr(nudges.Nudges, "ring_everywhere", lambda _: None)
    following = asyncio.create_task(read_log(await connect(path), 1))
    await (await connect(path)).append(b"quiet")
    assert (await following)[0].data == b"quiet"


async def test_a_deaf_peer_holds_nobody_up_and_its_socket_goes_when_it_dies(connect, spawn, path):
    transport = await connect(path)
    child = await spawn(path, "  transport = await connect(); print(flush=True); sys.stdin.read()")
    await child.stdout.readline()
    await append_numbers(transport, 50)
    assert sum(file.is_socket() for file in path.parent.rglob("*")) == 2
    child.kill()
    await child.wait()
    await transport.append(b"x")
    assert sum(file.is_socket() for file in path.parent.rglob("*")) == 1


def numbers_on_disk(path):
    stored = b"".join(filter(None, files(path.parent).values()))
    return set(map(int, set(re.findall(rb"<(\d+)>", stored))))


# With these two seeds, a plain DELETE under secure_delete leaves copies behind.
async def test_trimmed_entries_are_in_no_file(connect, path):
    transport, other, sizes = await connect(path), await connect(path, "other"), random.Random(1)
    await other.append(b"<0>")
    for number in range(1, 301):
        await transport.append(b"<%d>" % number * sizes.choice([2, 30, 200, 900]))
    for before in range(20, 300, 35):
        await transport.trim(before)
        assert numbers_on_disk(path) == {0, *range(before, 301)}


async def test_deleted_blobs_are_in_no_file(connect, path):
    transport, blobs, sizes = await connect(path), list(range(1000, 1150)), random.Random(6)
    for number in blobs:
        await transport.put_blob(f"b-{number}", b"<%d>" % number * sizes.choice([2, 10, 30, 100, 200]))
    sizes.shuffle(blobs)
    for _ in range(40):
        await transport.delete_blob(f"b-{blobs.pop()}")
        assert numbers_on_disk(path) == set(blobs)


async def test_the_file_shrinks_when_its_contents_go(connect, path):
    transport = await connect(path)
    for _ in range(20):
        await transport.append(bytes(100_000))
    await transport.put_blob("large", bytes(3_000_000))
    await transport.trim(20)
    await transport.delete_blob("large")
    assert sum(file.stat().st_size for file in path.parent.iterdir()) < 300_000


@pytest.mark.parametrize("close_first", [False, True])
@pytest.mark.parametrize("restored", [False, True])
async def test_a_deleted_or_replaced_file_is_reported(connect, path, restored, close_first):
    early = await connect(path)
    await early.append(b"old")
    await early.close()
    backup = shutil.copy(path, path.with_name("backup"))
    transport = await connect(path)
    await transport.append(b"new")
    following = transport.follow()
    *_, last = await anext(following)
    os.replace(backup, path) if restored else path.unlink()
    for call in (anext(following), transport.append(b"lost"), transport.newest()):
        with pytest.raises(Replaced):
            await call
    if close_first:
        await transport.close()
    later = await connect(path)
    await transport.close()
    assert (later.history == transport.history, await later.newest()) == (restored, int(restored))
    with pytest.raises(Replaced):
        await read_log(later, 3, last.position, last.timestamp)


async def test_a_full_disk_is_named_and_loses_nothing(connect, spawn, path):
    body = """
        import resource
        transport, stored = await connect(), 0
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        try:
            while True:
                await transport.append(bytes(10_000))
                stored += 1
        except Full:
            print(stored)
        await transport.close()"""
    output, _ = await (await spawn(path, body)).communicate()
    assert await (await connect(path)).newest() == int(output) > 0


async def test_a_second_open_in_one_process_keeps_the_first_ones_locks(connect, spawn, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    first = await connect(path.name)
    monkeypatch.chdir("/")
    await (await connect(path)).close()
    # Were our locks gone, this process would take itself for the last, and delete the WAL.
    await (await spawn(path, "  await (await connect()).close()")).wait()
    await first.append(b"x")
    output, _ = await (await spawn(path, "  print(await (await connect()).newest())")).communicate()
    assert int(output) == 1


async def test_a_forked_child_keeps_its_writes_when_the_parent_closes(connect, spawn, path):
    body = """
        import multiprocessing
        fork = multiprocessing.get_context("fork")
        opened, closed = fork.Event(), fork.Event()

        async def work():
            own = await connect()
            opened.set()
            closed.wait()
            await own.append(b"child")
            os._exit(0)

        inherited = await connect()
        child = fork.Process(target=lambda: asyncio.run(work()))
        child.start()
        opened.wait()
        await inherited.close()
        closed.set()
        child.join()"""
    assert await (await spawn(path, body)).wait() == 0
    assert await (await connect(path)).newest() == 1
