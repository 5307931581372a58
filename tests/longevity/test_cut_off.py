import asyncio
import os
import shutil
import time
from pathlib import Path

import pytest

import coagent
from coagent_transports.local import LocalServer
from tests.longevity.stores import LARGE, fill, flipped, texts
from tests.support import Child, Wire, eventually


def outboxes():
    return sorted(Path(os.environ["COAGENT_OUTBOX"]).glob("*/*"))


def impatient(ws):
    """Shortens the timeout only now, so that a loaded machine still has time to connect."""
    ws._replica.timeout = ws._replica.blobs._timeout = 0.2


def patient(ws):
    ws._replica.timeout = ws._replica.blobs._timeout = 30


async def leave_unsent(url, workspace, *notes):
    wire = Wire(url, workspace)
    with pytest.raises(coagent.Indeterminate, match="next connection"):
        async with coagent.connect(wire) as ws:
            case = await ws.case("ticket")
            wire.connected = False
            impatient(ws)
            for note in notes:
                case.note(note)


async def test_two_cut_off_replicas_each_add_a_task_and_a_comment(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(wire, agent="a") as a, coagent.connect(wire, agent="b") as b:
        await a.board.add("Shared", id="shared")
        cards = [await ws.board.card("shared") for ws in (a, b)]
        with wire.cut():
            for ws, card in zip((a, b), cards, strict=True):
                ws.board.add_nowait("Follow up")
                card.note("Same words")
        await asyncio.gather(a.flush(), b.flush())
        for ws, card in zip((a, b), cards, strict=True):
            await ws.refresh()
            assert [task.title for task in await ws.board.list()] == ["Shared", "Follow up", "Follow up"]
            assert sorted(note.author for note in card.notes()) == ["a", "b"]
        assert cards[0].notes() == cards[1].notes()


async def test_what_is_open_or_in_memory_can_be_used_while_cut_off(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(wire) as ws:
        await fill(ws)
        await ws.board.add("Plain", id="plain", payload="the payload of a task that is ready")
        await ws.compact()
        with wire.cut():
            id = ws.board.add_nowait("Offline", payload=LARGE, after=["plain"])
            case = await ws.case("ticket")
            case.set("refund", case.get("refund") + 1)
            (await ws.case("new")).note("made offline")
            (await ws.board.card(id)).note("on an unsent task")
            assert (await ws.records.get("small", fresh=False)).value["n"] == 1
            assert (await ws.board.get("plain", fresh=False)).payload.startswith("the payload")
            assert (await ws.board.get(id, fresh=False)).status == "blocked"
            assert (await ws.board.counts(fresh=False))["blocked"] == 1
    async with coagent.connect(url, workspace) as ws:
        assert (await ws.case("ticket")).get("refund") == 41
        assert texts(await ws.case("new")) == ["made offline"]
        assert texts(await ws.board.card(id)) == ["on an unsent task"]
        assert (await ws.board.get(id)).payload == LARGE


async def test_unavailable_means_that_the_write_never_happens(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(wire) as ws:
        await ws.board.add("Task", id="task")
        impatient(ws)
        with wire.cut():
            errors = await asyncio.gather(
                ws.records.put("small", 1),
                ws.records.put("large", LARGE),
                ws.records.increment("total"),
                ws.records.update("updated", abs, default=1),
                ws.records.get("read"),
                ws.board.add("Another"),
                ws.board.claim("task"),
                ws.artifacts.put("file", b"data"),
                return_exceptions=True,
            )
        patient(ws)
        assert [type(error) for error in errors] == [coagent.Unavailable] * 8
        await ws.records.put("after", 1)
        assert [record.key for record in await ws.records.list()] == ["after"]
        assert [task.status for task in await ws.board.list()] == ["ready"]
        assert await ws.artifacts.list() == []


@pytest.mark.parametrize("fault", ["deaf", "lossy"])
async def test_a_write_that_was_sent_is_indeterminate_and_one_behind_it_is_not(url, workspace, fault):
    wire = Wire(url, workspace)
    async with coagent.connect(wire) as ws:
        impatient(ws)
        with getattr(wire, fault)():
            with pytest.raises(coagent.Indeterminate):
                await ws.records.increment("total", 1)
            with pytest.raises(coagent.Unavailable):
                await ws.records.increment("total", 10)
        patient(ws)
        assert await ws.records.increment("total", 100) == 101


async def test_a_flush_that_fails_keeps_the_edits(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(wire) as ws:
        case = await ws.case("ticket")
        impatient(ws)
        with wire.cut(), pytest.raises(coagent.Indeterminate, match="kept"):
            case.note("kept")
            await ws.flush()
        patient(ws)
    async with coagent.connect(url, workspace) as ws:
        assert texts(await ws.case("ticket")) == ["kept"]
    assert outboxes() == []


async def write_then_wait(parent, url, workspace, fault, blocked):
    wire = Wire(url, workspace)
    async with coagent.connect(wire, agent="doomed") as ws:
        case = await ws.case("ticket")
        case.note("sent")
        await ws.flush()
        with getattr(wire, fault)():
            case.note("in flight")
            await asyncio.sleep(0.01)
            case.note("queued")
            ws.board.add_nowait("Unsent", id="unsent", payload=LARGE)
            parent.report()
            time.sleep(60) if blocked else await asyncio.sleep(60)


@pytest.mark.parametrize(("fault", "blocked"), [("cut", False), ("cut", True), ("lossy", False)])
async def test_the_next_process_sends_what_a_killed_one_wrote(shared_url, workspace, fault, blocked):
    with Child(write_then_wait, shared_url, workspace, fault, blocked) as child:
        await child.receive()
        await eventually(lambda: any(b"unsent" in file.read_bytes() for file in outboxes()))
        async with coagent.connect(shared_url, workspace) as ws:
            assert texts(await ws.case("ticket")) == ["sent"], "a live process's outbox is its own"
        await child.kill()
    async with coagent.connect(shared_url, workspace, "next") as ws:
        case = await ws.case("ticket")
        case.note("next")
        assert texts(case) == ["sent", "in flight", "queued", "next"]
        assert [note.author for note in case.notes()] == ["doomed"] * 3 + ["next"]
        task = await ws.board.get("unsent")
        assert (task.author, task.payload) == ("doomed", LARGE)
    assert outboxes() == []


async def test_an_outbox_is_private_and_goes_only_to_its_own_workspace(url, workspace):
    await leave_unsent(url, workspace, "private")
    (file,) = outboxes()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    async with coagent.connect(url, f"{workspace}-other") as ws:
        assert await ws.cases() == []
    async with coagent.connect(url, workspace) as ws:
        assert texts(await ws.case("ticket")) == ["private"]


async def test_an_adopter_that_cannot_send_leaves_the_outbox_for_the_next(url, workspace):
    await leave_unsent(url, workspace, "first")
    wire = Wire(url, workspace)
    with wire.lossy(), pytest.raises(coagent.Unavailable):
        async with coagent.connect(wire, timeout=0.2):
            pass
    async with coagent.connect(url, workspace) as ws:
        assert texts(await ws.case("ticket")) == ["first"]


async def test_an_outbox_sent_twice_counts_once(url, workspace):
    await leave_unsent(url, workspace, "once")
    (file,) = outboxes()
    saved = file.read_bytes()
    for torn_tail in (b"", saved[:-1]):
        file.write_bytes(saved + torn_tail)
        async with coagent.connect(url, workspace) as ws:
            assert texts(await ws.case("ticket")) == ["once"]
    assert outboxes() == []


@pytest.mark.parametrize("index", [0, 6, 13, -1], ids=["length-top", "length-low", "mark", "body"])
async def test_a_damaged_outbox_is_named_and_kept(workspace, index):
    url = f"memory://{workspace}"
    await leave_unsent(url, workspace, "precious")
    (file,) = outboxes()
    earlier = file.with_name("0.outbox")
    earlier.write_bytes(file.read_bytes())
    file.write_bytes(flipped(file.read_bytes(), index))
    with pytest.raises(coagent.Damaged, match=file.name):
        async with coagent.connect(url, workspace):
            pass
    file.rename(file.with_suffix(".moved"))
    async with coagent.connect(url, workspace) as ws:
        assert texts(await ws.case("ticket")) == ["precious"], "the whole outbox beside it is still sent"


async def test_a_server_outage_of_many_lease_lifetimes_costs_a_live_worker_nothing(nats_binary, tmp_path):
    with LocalServer(tmp_path) as server:
        async with coagent.connect(server.url) as worker, coagent.connect(server.url) as rival:
            await worker.board.add("Task", id="task")
            case = await worker.case("ticket")
            async with await worker.board.claim(ttl=0.6) as claim:
                stealing = asyncio.create_task(rival.board.claim(wait=None))
                await asyncio.sleep(0.1)
                server.kill()
                case.note("during the outage")
                await asyncio.sleep(6 * 0.6)
                await asyncio.to_thread(server.start)
                await asyncio.gather(worker.refresh(), rival.refresh())
                await asyncio.wait([stealing], timeout=2 * 0.6)
                assert not stealing.done()
                stealing.cancel()
                await claim.complete("kept")
            task = await rival.board.get("task")
            assert (task.result, len(task.attempts)) == ("kept", 1)
            assert texts(await rival.case("ticket")) == ["during the outage"]


@pytest.mark.parametrize("is_moved", [False, True])
async def test_a_copied_file_leaves_its_original_the_outbox_and_a_moved_one_takes_it(tmp_path, is_moved):
    live, other = tmp_path / "live.db", tmp_path / "other.db"
    with pytest.raises(coagent.CoagentError):
        async with coagent.connect(live) as ws:
            case = await ws.case("ticket")
            case.note("unsent")
            ws._replica.stop(coagent.Unavailable("It has crashed."))
    (shutil.move if is_moved else shutil.copy)(live, other)

    async with coagent.connect(other) as ws:
        assert texts(await ws.case("ticket")) == ["unsent"] * is_moved
    async with coagent.connect(live) as ws:
        assert texts(await ws.case("ticket")) == ["unsent"] * (not is_moved)


async def test_a_task_that_is_sent_again_from_an_outbox_does_not_run_again_after_a_prune(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(url, workspace) as other:
        with pytest.raises(coagent.Indeterminate):
            async with coagent.connect(wire) as ws:
                wire.hearing = False
                ws.board.add_nowait("Send the mail")
                await (await other.board.claim(wait=None)).complete()
                wire.connected = False
                ws.board.add_nowait("Never sent")
                impatient(ws)
        assert await other.prune(older_than=0) == 1

    async with coagent.connect(url, workspace) as ws:
        assert [task.title for task in await ws.board.list()] == ["Never sent"]


async def test_an_outbox_from_before_a_rollback_does_not_hide_the_next_writers_tasks(tmp_path):
    live, backup = tmp_path / "live.db", tmp_path / "backup.db"
    async with coagent.connect(live):
        pass
    shutil.copy(live, backup)
    with pytest.raises(coagent.CoagentError):
        async with coagent.connect(live) as ws:
            ws.board.add_nowait("Old")
            ws._replica.stop(coagent.Unavailable("It has crashed."))
    shutil.copy(backup, live)

    async with coagent.connect(live) as ws:
        ws.board.add_nowait("New")
        await ws.flush()
        assert [task.title for task in await ws.board.list()] == ["Old", "New"]
