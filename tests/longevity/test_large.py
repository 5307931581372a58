"""Values larger than an entry, and artifacts larger than memory."""

import asyncio
import hashlib
from contextlib import aclosing
from random import Random

import pytest

import coagent
from coagent.artifacts import CHUNK_BYTES
from coagent.limits import MIB
from tests.longevity.stores import blob_names, cap_memory
from tests.support import Child, Wire

HUGE = Random(1).randbytes(1_200_000)  # a NATS message takes 1 MiB
TWO_CHUNKS = bytes(CHUNK_BYTES) + HUGE[:100_000]


async def test_a_large_value_goes_wherever_a_value_goes(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("put", HUGE)
        await ws.records.update("updated", lambda _: HUGE, default=None)
        await ws.board.add("Task", id="added", payload=HUGE)
        await ws.board.add_many([{"title": "Task", "id": "many", "payload": HUGE, "after": ["added"]}])
        ws.board.add_nowait("Task", id="nowait", payload=HUGE)
        await (await ws.board.claim("added")).complete(HUGE)
        async with await ws.board.claim("many") as claim, ws.transaction() as tx:
            assert claim.inputs == {"added": HUGE}
            tx.put("transaction", HUGE)
            tx.add_task("Task", id="transaction", payload=HUGE)
            tx.complete(claim, HUGE)
        await ws.board.work(lambda claim: claim.task.payload, until_idle=True)
        case = await ws.case("ticket")
        case.set("fact", HUGE)
        case.add("set", HUGE)
        case.note("é" * MIB)
        case.text("text").append("é" * MIB)
        await (await ws.thread("chat")).append(HUGE)
        async with ws.run("run") as run:
            await run.step("step", lambda: HUGE)
            await run.effect("effect", lambda _: HUGE, HUGE)
        with pytest.raises(coagent.VersionConflict) as conflict:
            await ws.records.put("put", 1)
        assert conflict.value.current.value == HUGE
    async with coagent.connect(url, workspace) as ws:
        assert [record.value == HUGE for record in await ws.records.list()] == [True] * 3
        assert [task.payload == task.result == HUGE for task in await ws.board.list()] == [True] * 4
        case = await ws.case("ticket")
        assert case.get("fact") == HUGE and HUGE in case.members("set")
        assert case.notes()[0].text == str(case.text("text")) == "é" * MIB
        assert await (await ws.thread("chat")).messages() == [HUGE]
        async with ws.run("run") as run:
            assert (
                await run.step("step", lambda: None)
                == await run.effect("effect", lambda _: None, HUGE)
                == HUGE
            )


async def test_a_write_larger_than_an_entry_applies_once(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        async with ws.transaction() as tx:
            tx.increment("commits")
            for number in range(30):
                tx.put(f"part/{number}", HUGE[:50_000])
        assert len(await ws.records.list("part/")) == 30
        assert (await ws.records.get("commits")).value == 1


async def test_a_write_waits_behind_an_earlier_one_whose_blob_is_uploading(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        large, small = await asyncio.gather(ws.records.put("large", HUGE), ws.records.put("small", 1))
        assert large.version < small.version


@pytest.mark.parametrize("content", [b"", b"tiny", TWO_CHUNKS], ids=["empty", "tiny", "two chunks"])
async def test_an_artifact_comes_back_as_bytes_or_as_a_file(url, workspace, tmp_path, content):
    (tmp_path / "in").write_bytes(content)
    async with coagent.connect(url, workspace, "author") as ws:
        info = await ws.artifacts.put("../é *", tmp_path / "in")
        assert (info.size, info.sha256) == (len(content), hashlib.sha256(content).hexdigest())
    async with coagent.connect(url, workspace) as ws:
        assert await ws.artifacts.list("../") == [info]
        await ws.artifacts.save("../é *", tmp_path / "out")
        assert await ws.artifacts.get("../é *") == (tmp_path / "out").read_bytes() == content


async def test_a_put_adds_a_version_unless_the_content_is_the_same(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        first, second, same = [await ws.artifacts.put("file", data) for data in (b"one", b"two", b"two")]
        assert await ws.artifacts.versions("file") == [first, second] and same == second
        assert await ws.artifacts.get("file", version=first.version) == b"one"
        assert await ws.prune(older_than=0) == 1
        with pytest.raises(coagent.NotFound):
            await ws.artifacts.get("file", version=first.version)
        with pytest.raises(coagent.InvalidValue, match="bytes or a Path"):
            await ws.artifacts.put("file", "a str could be text or a path")
        assert await ws.artifacts.get("file") == b"two"


async def test_a_reader_keeps_to_the_version_that_it_began_with(workspace):
    async with coagent.connect(f"memory://{workspace}") as ws:
        await ws.artifacts.put("file", TWO_CHUNKS)
        async with aclosing(ws.artifacts.stream("file")) as chunks:
            first = await anext(chunks)
            await ws.artifacts.put("file", b"newer")
            await ws.compact()
            assert first + await anext(chunks) == TWO_CHUNKS


async def test_a_failed_save_leaves_the_old_file(workspace, tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    async with coagent.connect(f"memory://{workspace}") as ws:
        with pytest.raises(coagent.NotFound):
            await ws.artifacts.save("absent", tmp_path / "out")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


async def test_a_cancelled_upload_leaves_nothing(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(wire) as ws:
        upload = asyncio.create_task(ws.artifacts.put("file", TWO_CHUNKS))
        wire.after_append = lambda _: upload.cancel()
        await asyncio.wait([upload])
        await ws.compact()
        assert await ws.artifacts.list() == [] == await blob_names(url, workspace, "value-")


async def move_under_a_cap(parent, url, workspace, path):
    async with coagent.connect(url, workspace) as ws:
        await ws.artifacts.put("threads have started", path.with_name("small"))
        cap_memory(96)
        info = await ws.artifacts.put("file", path)
        await ws.artifacts.save("file", path.with_name("out"))
        with pytest.raises(MemoryError):
            path.read_bytes()
        return info.sha256


async def test_an_artifact_larger_than_the_memory_at_hand_streams_in_and_out(shared_url, workspace, tmp_path):
    (tmp_path / "small").write_bytes(b"small")
    with (tmp_path / "in").open("wb") as file:
        for number in range(128):
            file.seek(number * MIB)
            file.write(str(number).encode())
    with Child(move_under_a_cap, shared_url, workspace, tmp_path / "in") as child:
        sha256 = await child.result()
    for name in ("in", "out"):
        with (tmp_path / name).open("rb") as file:
            assert hashlib.file_digest(file, "sha256").hexdigest() == sha256
        (tmp_path / name).unlink()
