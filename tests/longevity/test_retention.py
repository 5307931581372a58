import asyncio
from contextlib import aclosing, suppress

import pytest

import coagent
from coagent_transports import Trimmed
from tests.longevity.stores import LARGE, OFTEN, contents, file_bytes, fill, store, texts
from tests.support import Wire, eventually

SECRET = "zq-secret-7731"
BULKY = SECRET * 10_000


@pytest.fixture
async def ws(workspace):
    async with coagent.connect(f"memory://{workspace}") as ws:
        yield ws


async def finished(ws, id, result=None, **options):
    await ws.board.add(options.pop("title", "Task"), id=id, **options)
    await (await ws.board.claim(id)).complete(result)


# Each of these stores the secret, and returns the call that erases it.


async def record(ws):
    await ws.records.put(SECRET, SECRET, ttl=3600)
    await ws.records.put("bulky", BULKY)
    await ws.records.increment("keyed", key=SECRET)
    return lambda: asyncio.gather(*(ws.delete("record", key) for key in (SECRET, "bulky", "keyed")))


async def overwritten_record(ws):
    old = await ws.records.put("key", BULKY)
    return lambda: ws.records.put("key", "harmless", version=old.version)


async def expired_record(ws):
    await ws.records.put(SECRET, SECRET)

    async def expire():
        await ws.records.update(SECRET, str, ttl=0.05)
        await eventually(lambda: absent(ws, SECRET))

    return expire


async def absent(ws, key):
    return await ws.records.get(key) is None


async def case(ws):
    case = await ws.case(SECRET)
    case.set(SECRET, BULKY, source=SECRET)
    case.note(SECRET)
    case.add("set", SECRET)
    case.text(SECRET).append(SECRET)
    await ws.flush()
    return lambda: ws.delete("case", SECRET)


async def artifact(ws):
    await ws.artifacts.put(SECRET, SECRET.encode() * 3)
    await ws.artifacts.put(SECRET, BULKY.encode())
    return lambda: ws.delete("artifact", SECRET)


async def superseded_artifact(ws):
    await ws.artifacts.put("file", BULKY.encode())
    await ws.artifacts.put("file", b"harmless")
    return lambda: ws.prune(older_than=0)


async def task(ws):
    options = {"needs": [SECRET], "serial": SECRET, "timeout": 3600, "backoff": 0, "priority": -1}
    await ws.board.add(SECRET, id=SECRET, payload=SECRET * 3, **options)
    (await ws.board.card(SECRET)).note(SECRET)
    await (await ws.board.claim(SECRET, skills=[SECRET])).fail(SECRET)
    await (await ws.board.claim(SECRET, skills=[SECRET])).complete(BULKY)
    return lambda: ws.delete("task", SECRET)


async def cancelled_task(ws):
    await ws.board.add(SECRET, id=SECRET, payload=SECRET * 3, delay=3600)
    await ws.board.add(SECRET, id=SECRET * 2, payload=BULKY, parent=SECRET)
    await ws.board.cancel(SECRET)
    return lambda: ws.prune(older_than=0)


async def dependency(ws):
    await finished(ws, SECRET, SECRET * 3)
    await finished(ws, "dependant", after=[SECRET])
    return lambda: ws.delete("task", SECRET)


async def thread(ws):
    thread = await ws.thread(SECRET)
    await thread.append(SECRET, BULKY, SECRET, key=SECRET)
    await thread.summarize(lambda _: SECRET, keep=1)
    return lambda: ws.delete("thread", SECRET)


async def cleared_thread(ws):
    thread = await ws.thread("cleared")
    await thread.append(SECRET, BULKY, key=SECRET)
    return thread.clear


async def run(ws):
    async with ws.run(SECRET) as run:
        await run.step(SECRET, str, BULKY)
        await run.effect("effect", str, SECRET)
        asking = asyncio.create_task(run.ask("question", SECRET, timeout=3600))
        await eventually(ws.runs.questions)
        await ws.runs.answer(SECRET, "question", SECRET * 3)
        await asking
    return lambda: ws.delete("run", SECRET)


async def lease(ws):
    async with ws.lease(SECRET):
        pass
    return ws.flush


async def expired_fact(ws):
    case = await ws.case("profile")
    with case.edit():
        case.set("address", SECRET, ttl=1)
        case.set("name", "stays")
    await ws.flush()
    return lambda: eventually(case.expired)


KINDS = [
    *(record, overwritten_record, expired_record, expired_fact, case, artifact, superseded_artifact),
    *(task, cancelled_task, dependency, thread, cleared_thread, run, lease),
]


@pytest.mark.parametrize("packed", [False, True], ids=["in the log", "packed"])
@pytest.mark.parametrize("kind", KINDS)
async def test_what_was_erased_is_nowhere_in_the_file_or_its_wal(tmp_path, kind, packed):
    path = tmp_path / "state.db"
    async with coagent.connect(path) as ws, coagent.connect(path) as bystander:
        await fill(bystander)
        erase = await kind(ws)
        assert SECRET.encode() in file_bytes(path)
        if packed:
            await ws.compact()
        await erase()
        expected = await contents(ws)
        await ws.compact()
        assert file_bytes(path).count(SECRET.encode()) == 0
    async with coagent.connect(path) as ws:
        assert await contents(ws) == expected


async def served(url, workspace):
    """Every blob and entry that the store will give."""
    async with store(url, workspace) as transport:
        found = [await transport.get_blob(name) for name in await transport.list_blobs()]
        position, newest = 0, await transport.newest()
        while position < newest:
            try:
                async with aclosing(transport.follow(position)) as runs:
                    entries = await anext(runs)
                found += [entry.data for entry in entries]
                position = entries[-1].position
            except Trimmed:
                position += 1
    return b"".join(found)


async def test_no_store_serves_what_was_erased(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        erasers = [await kind(ws) for kind in (record, case, artifact)]
        assert SECRET.encode() in await served(url, workspace)
        for erase in erasers:
            await erase()
        await ws.compact()
        assert (await served(url, workspace)).count(SECRET.encode()) == 0


async def test_automatic_compaction_erases_too(tmp_path):
    path = tmp_path / "state.db"
    async with coagent.connect(path, tuning=OFTEN) as ws:
        await (await case(ws))()
        while ws._replica.state.upkeep.epoch < 4:
            await ws.records.update("busy", lambda _: LARGE[:2000], default=None)
    assert file_bytes(path).count(SECRET.encode()) == 0


async def test_an_export_holds_nothing_that_was_deleted(url, workspace, tmp_path):
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        erasers = [await kind(ws) for kind in (record, case, artifact)]
        await ws.compact()
        for erase in erasers:
            await erase()
        await ws.export(tmp_path / "copy.db")
    assert file_bytes(tmp_path / "copy.db").count(SECRET.encode()) == 0


async def test_the_file_shrinks_after_a_delete(tmp_path):
    path = tmp_path / "state.db"
    async with coagent.connect(path) as ws:
        await ws.artifacts.put("file", LARGE * 50)
        await ws.delete("artifact", "file")
        await ws.compact()
        assert len(file_bytes(path)) < 500_000


async def test_a_record_expires_for_everyone_and_its_versions_are_not_reused(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("lasting", 1, ttl=3600)
        async with aclosing(ws.watch()) as events:
            old = await ws.records.put("brief", 1, ttl=0.1)
            assert [(await anext(events)).action for _ in range(2)] == ["written", "expired"]
        await ws.compact()
    async with coagent.connect(url, workspace) as ws:
        assert [record.key for record in await ws.records.list()] == ["lasting"]
        assert (await ws.records.put("brief", 2)).version > old.version


async def test_a_ttl_runs_out_while_nobody_is_connected(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.records.put("brief", 1, ttl=0.2)
        (await ws.case("ticket")).set("brief", 1, ttl=0.2)
        await ws.compact()
    await asyncio.sleep(0.25)
    async with coagent.connect(url, workspace) as ws:
        assert await ws.records.get("brief") is None
        assert (await ws.case("ticket")).get("brief") is None


async def test_a_ttl_runs_out_while_cut_off(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(wire) as ws:
        await ws.records.put("brief", 1, ttl=0.1)
        with wire.cut():
            await asyncio.sleep(0.15)
            assert await ws.records.get("brief", fresh=False) is None


async def test_prune_takes_only_what_has_been_finished_long_enough(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        await ws.delete("run", "run")
        before = await contents(ws)
        await finished(ws, "old")
        await ws.board.add("Task", id="cancelled")
        await ws.board.cancel("cancelled")
        assert await ws.prune(older_than=3600) == 0
        assert await ws.prune(older_than=0) == 2
        assert await contents(ws) == before


async def test_prune_keeps_what_live_tasks_read(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await finished(ws, "input", "the result that a live task needs")
        await ws.board.add("Live", id="live", after=["input"])
        await finished(ws, "child", "the result of a child", parent="live")
        await finished(ws, "awaited", "the result of a task that it waited for")
        claim = await ws.board.claim("live")
        await claim.wait_for(["awaited"])
        await claim.release()
        assert await ws.prune(older_than=0) == 0
        for id in ("input", "child", "awaited", "live"):
            with pytest.raises(coagent.InvalidState, match="live"):
                await ws.delete("task", id)
        await ws.compact()
        async with await ws.board.claim("live") as claim:
            assert claim.inputs == {"input": "the result that a live task needs"}
            assert len(await claim.wait_for(["child", "awaited"])) == 2
        assert await ws.prune(older_than=0) == 4


async def test_prune_keeps_a_failed_dependency_so_that_a_retry_frees_its_dependants(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await finished(ws, "first", "input")
        await ws.board.add("Task", id="second", after=["first"])
        await ws.board.add("Task", id="third", after=["second"])
        await (await ws.board.claim("second")).fail(retry=False)
        assert await ws.prune(older_than=0) == 0
        await ws.board.retry("second")
        await ws.board.work(lambda claim: claim.inputs, until_idle=True)
        assert await ws.board.wait("third") == {"second": {"first": "input"}}


async def test_the_id_of_a_pruned_task_starts_afresh(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await finished(ws, "id", "old")
        card = await ws.board.card("id")
        card.note("old")
        await ws.prune(older_than=0)
        task = await ws.board.add("New title", id="id")
        assert (task.status, task.title, task.attempts) == ("ready", "New title", type(task.attempts)())
        card = await ws.board.card("id")
        assert (texts(card), card.get("title")) == ([], "New title")


async def test_an_edit_to_the_card_of_a_pruned_task_leaves_nothing_behind(tmp_path):
    path = tmp_path / "state.db"
    async with coagent.connect(path) as ws:
        await finished(ws, SECRET)
        card = await ws.board.card(SECRET)
        await ws.prune(older_than=0)
        card.note(SECRET)
        await ws.prune(older_than=0)
        await ws.compact()
        assert file_bytes(path).count(SECRET.encode()) == 0


@pytest.mark.parametrize("kind", ["record", "task", "case", "artifact", "thread", "run"])
async def test_deleting_what_is_not_there_says_so(workspace, kind):
    async with coagent.connect(f"memory://{workspace}") as ws:
        with pytest.raises(coagent.NotFound, match=f"no {kind} 'absent'"):
            await ws.delete(kind, "absent")


async def test_erasing_an_expired_value_changes_nothing_else_for_those_who_slept(url, workspace):
    wire = Wire(url, workspace)
    async with coagent.connect(url, workspace) as ws, coagent.connect(wire) as sleeper:
        case = await ws.case("profile")
        case.set("address", "Elm Street", source="the form", ttl=0.05)
        case.set("phone", "555", ttl=3600)
        await ws.flush()
        theirs = await sleeper.case("profile")
        await eventually(case.expired)
        with wire.cut():
            theirs.note("written while cut off")
            await ws.compact()
            await ws.compact()
        await sleeper.refresh()
        assert len(theirs.history("address")) == 1

    async with coagent.connect(url, workspace) as ws:
        case = await ws.case("profile")
        assert [(fact.value, fact.source) for fact in case.expired()["address"]] == [(None, "the form")]
        assert (case.facts(), len(case.notes())) == ({"phone": "555"}, 1)


async def test_a_parent_stays_while_its_child_may_run(ws):
    await finished(ws, "parent")
    await ws.board.add("Part", id="child", parent="parent")

    assert await ws.prune(older_than=0) == 0
    with pytest.raises(coagent.InvalidState, match="'child' still needs"):
        await ws.delete("task", "parent")
    await (await ws.board.claim("child")).complete()
    assert await ws.prune(older_than=0) == 2


async def test_a_run_stays_while_the_task_or_run_around_it_may_enter_it_again(ws):
    paid = []

    async def pay(name):
        async with ws.run(name) as run:
            await run.effect("pay", paid.append, name)

    async def handle(claim):
        await pay("in a task")
        async with claim.run() as run:
            await run.ask("approve", "Go on?")

    await ws.board.add("Refund", id="refund")
    for is_last in (False, True):
        await ws.board.work(handle, until_idle=True)
        with suppress(RuntimeError):
            async with ws.run("outer"):
                await pay("in a run")
                if not is_last:
                    raise RuntimeError
        if not is_last:
            assert await ws.prune(older_than=0) == 0
            await ws.runs.answer("refund", "approve", True)

    assert paid == ["in a task", "in a run"]
    assert await ws.prune(older_than=0) == 4


async def test_a_task_that_owes_an_undo_is_deleted_only_after_its_run(ws):
    await ws.board.add("Book", id="book")
    async with await ws.board.claim() as claim:
        async with claim.run() as run:
            await run.effect("hold", abs, 1, undo=abs)
        await claim.fail(retry=False)

    with pytest.raises(coagent.InvalidState, match="undo"):
        await ws.delete("task", "book")
    await ws.delete("run", "book")
    await ws.delete("task", "book")
    assert await ws.board.list() == []
