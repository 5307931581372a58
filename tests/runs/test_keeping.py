"""Runs and threads across forks, compaction, pruning, deletion and export."""

import pytest

import coagent
from coagent import InvalidState, NotFound, OutcomeUnknown
from tests.runs.outside import Crash, statuses

LARGE = bytes(range(256)) * 400


async def trip(ws, outside, id):
    async with ws.run(id) as run:
        plan = await run.step("plan", outside.does("plan", LARGE))
        await outside.book(run, "hold")
        await run.sleep("nap", 0)
        await run.effect("charge", outside.does("charge"), run.key("charge"))
        return plan


async def test_a_fork_goes_again_from_its_step_and_outlives_its_source(ws, outside):
    await trip(ws, outside, "r")
    await ws.compact()

    fork = await ws.runs.fork("r", "f", before="charge")
    await ws.delete("run", "r")
    await ws.compact()

    assert (fork.forked_from, [step.name for step in fork.steps]) == ("r", ["plan", "hold", "nap"])
    assert await trip(ws, outside, "f") == LARGE
    *earlier, (_, key), (_, new_key) = outside.calls
    assert (earlier, key == new_key) == (["plan", "hold"], False)


async def test_a_fork_neither_repeats_nor_undoes_what_it_inherited(ws, outside):
    with pytest.raises(Crash):
        async with ws.run("r") as run:
            await outside.book(run, "a")
            with pytest.raises(Crash):
                await outside.book(run, "unknown", Crash())
            await outside.book(run, "b", Crash())
    await ws.runs.fork("r", "f", before="b")
    outside.calls.clear()

    async with ws.run("f") as run:
        await outside.book(run, "a")
        with pytest.raises(OutcomeUnknown):
            await run.effect("unknown", outside.does("unknown"), safe_to_repeat=True)
        await outside.book(run, "b")
        await run.compensate()

    assert outside.calls == ["b", "undo b"]


async def test_a_bad_fork_is_refused(ws, outside):
    await trip(ws, outside, "r")

    with pytest.raises(NotFound, match="typo"):
        await ws.runs.fork("r", "f", before="typo")
    with pytest.raises(InvalidState, match="exists already"):
        await ws.runs.fork("r", "r", before="charge")
    assert [info.id for info in await ws.runs.list()] == ["r"]


@pytest.mark.parametrize("copy", [False, True], ids=["compacted", "exported"])
async def test_a_parked_run_and_its_thread_go_on(url, workspace, outside, tmp_path, copy):
    async def work(ws):
        async def handler(claim):
            async with claim.run() as run:
                await thread.append("a", LARGE, key=run.key("opening"))
                plan = await run.step("plan", outside.does("plan", LARGE))
                await outside.book(run, "hold")
                answers = [await run.ask(name, LARGE) for name in ("first", "second")]
                await run.compensate()
                return [plan, *answers]

        thread = await ws.thread("chat")
        await ws.board.work(handler, until_idle=True)
        return thread

    async with coagent.connect(url, workspace) as ws:
        await ws.board.add("Trip", id="t", max_attempts=1)
        await (await work(ws)).summarize(lambda messages: "summary", keep=1)
        await ws.runs.answer("t", "first", LARGE)
        await work(ws)
        await ws.prune(older_than=0)
        await (ws.export(tmp_path / "copy.db") if copy else ws.compact())

    async with coagent.connect(*([tmp_path / "copy.db"] if copy else [url, workspace])) as ws:
        assert [(question.name, question.prompt) for question in await ws.runs.questions()] == [
            ("second", LARGE)
        ]
        await ws.runs.answer("t", "second", 2)
        thread = await work(ws)
        assert await ws.board.wait("t") == [LARGE, LARGE, 2]
        assert await thread.messages() == ["summary", LARGE]
        assert [message.value for message in await thread.history()] == ["a", LARGE]
    assert outside.calls == ["plan", "hold", "undo hold"]


async def test_compaction_in_the_middle_of_a_run_loses_no_step(place, other):
    async with coagent.connect(place, tuning=coagent.Tuning(compact_after=5_000)) as ws, ws.run("r") as run:
        for n in range(300):
            await run.step(f"s{n}", str.zfill, str(n), 200)

    assert [int(step.result) for step in (await other.runs.get("r")).steps] == list(range(300))


async def test_pruning_takes_only_runs_that_are_done(ws, outside):
    await trip(ws, outside, "done")
    for id, error in [("failed", OSError), ("interrupted", Crash)]:
        with pytest.raises(error):
            async with ws.run(id):
                raise error

    async with ws.run("running") as run:
        await run.step("a", int)
        assert await ws.prune(older_than=3600) == 0
        assert await ws.prune(older_than=0) == 1
        with pytest.raises(InvalidState, match="in use"):
            await ws.delete("run", "running")

    assert [info.id for info in await ws.runs.list()] == ["failed", "interrupted", "running"]
    assert await statuses(ws, "running") == {"a": "done"}


async def test_a_tasks_run_lasts_as_long_as_the_task(ws, outside):
    async def handler(claim):
        async with claim.run() as run:
            await outside.book(run, "a")

    await ws.board.add("Trip", id="t")
    async with await ws.board.claim() as claim:
        await handler(claim)
        await claim.release()
    await ws.prune(older_than=0)
    with pytest.raises(InvalidState, match="in use"):
        await ws.delete("run", "t")
    await ws.board.work(handler, until_idle=True)
    await ws.prune(older_than=0)

    assert (outside.calls, await ws.runs.list()) == (["a"], [])
