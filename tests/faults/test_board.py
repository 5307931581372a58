"""The board under races, crashes and lost links."""

import asyncio
import json
import signal
from contextlib import aclosing
from functools import partial
from itertools import pairwise

import pytest

import coagent
from coagent import DependencyCycle, TaskFailed
from tests.support import Child, Wire, children
from tests.support.links import commands_in


async def test_a_worker_skips_a_top_task_that_it_cannot_do(ws):
    await ws.board.add("Top", id="top", priority=9, needs=["sql", "french"])
    await ws.board.add("Last", id="last")
    await ws.board.add("Next", id="next", priority=5, needs=["sql"])
    assert (await ws.board.claim(skills=["sql"])).task.id == "next"
    assert (await ws.board.claim(skills=["sql"])).task.id == "last"
    assert await ws.board.claim(skills=["sql"]) is None
    assert (await ws.board.get("top")).status == "ready"


async def test_dependants_of_a_failed_task_say_why_they_wait_until_a_retry_succeeds(ws):
    await ws.board.add("Build", id="build")
    await ws.board.add("Ship", id="ship", after=["build"])
    await (await ws.board.claim()).fail("no compiler", retry=False)
    ship = await ws.board.get("ship")
    assert (ship.status, ship.blocked_by) == ("blocked", ["build"])
    assert "failed" in ship.why
    assert await ws.board.claim() is None

    await ws.board.retry("build")
    assert (await ws.board.get("ship")).status == "blocked"
    await (await ws.board.claim()).complete("binary")
    claim = await ws.board.claim()
    assert (claim.task.id, claim.inputs) == ("ship", {"build": "binary"})


async def link_to_the_other(parent, index, place):
    async with coagent.connect(*place) as ws:
        await parent.ready()
        try:
            await ws.board.link("AB"[index], after="BA"[index])
        except DependencyCycle as error:
            return error.cycle


async def test_of_two_links_that_would_close_a_cycle_one_is_refused(ws, place):
    await ws.board.add_many([{"title": id, "id": id} for id in "AB"])
    with children(2, link_to_the_other, place) as linkers:
        await linkers.start_together()
        outcomes = await linkers.results()
    assert outcomes in ([None, ["B", "A", "B"]], [["A", "B", "A"], None])
    assert sorted(task.status for task in await ws.board.list()) == ["blocked", "ready"]


async def test_a_task_cannot_wait_for_one_that_depends_on_it(ws):
    await ws.board.add("A", id="A")
    await ws.board.add("B", id="B", after=["A"])
    await ws.board.add("C", id="C", after=["B"])
    async with await ws.board.claim() as claim:
        with pytest.raises(DependencyCycle) as refused:
            await claim.wait_for(["C"])
    assert refused.value.cycle == ["A", "C", "B", "A"]
    assert (await ws.board.get("A")).status == "done"


async def die_in_the_handler(parent, place, agent):
    async def handler(claim):
        parent.die()

    async with coagent.connect(*place, agent=agent) as ws:
        await ws.board.work(handler, ttl=0.3, until_idle=True)


async def test_a_task_that_kills_its_workers_fails_after_three_attempts_with_backoff(ws, place):
    await ws.board.add("Poison", id="poison")
    for number, exit_code in enumerate([-signal.SIGKILL] * 3 + [0]):
        with Child(die_in_the_handler, place, f"worker-{number}") as worker:
            assert await worker.exit_code() == exit_code
    with pytest.raises(TaskFailed, match="worker-2"):
        await ws.board.wait("poison")
    attempts = (await ws.board.get("poison")).attempts
    assert [(a.agent, a.outcome) for a in attempts] == [(f"worker-{n}", "lost") for n in range(3)]
    assert (attempts[2].started - attempts[1].ended).total_seconds() >= 0.5


async def test_adding_a_done_id_again_returns_the_done_task_and_runs_nothing(ws, place):
    await ws.board.add("Mail", id="mail-7", payload="first")
    await (await ws.board.claim()).complete("sent")
    async with coagent.connect(*place) as other:
        task = await other.board.add("Mail again", id="mail-7", payload="second")
        other.board.add_nowait("And again", id="mail-7")
        assert (task.title, task.payload, task.status, task.result) == ("Mail", "first", "done", "sent")
        assert await other.board.claim() is None
        assert [task.status for task in await other.board.list()] == ["done"]


async def test_a_watcher_gets_changes_from_before_it_started_and_while_it_was_cut_off(ws, place):
    wire = Wire(*place)
    async with coagent.connect(wire) as watcher:
        cursor = watcher.cursor
        await ws.records.put("before", 1)
        await watcher.refresh()
        async with aclosing(watcher.watch(after=cursor)) as events:
            seen = [await anext(events)]
            with wire.cut():
                waiting = asyncio.ensure_future(anext(events))
                for number in range(20):
                    await ws.board.add("While cut off", id=str(number))
                assert not waiting.done()
            await ws.records.put("after", 1)
            seen += [await waiting] + [await anext(events) for _ in range(20)]
    assert [event.name for event in seen] == ["before", *map(str, range(20)), "after"]
    assert all(one.cursor < other.cursor for one, other in pairwise(seen))


async def die_around_an_append(parent, index, url, workspace):
    """Dies just before or just after one of the appends with which it completes A."""
    wire, moments = Wire(url, f"{workspace}-{index}"), set()

    def perhaps_die(when, entry):
        if commands_in(entry):  # a slow machine adds renewals and resends, which must not count
            moments.add((when, entry))
            if len(moments) > index:
                parent.die()

    async with coagent.connect(wire) as ws:
        await ws.board.add_many([{"title": "A", "id": "A"}, {"title": "B", "id": "B", "after": ["A"]}])
        wire.before_append, wire.after_append = partial(perhaps_die, "before"), partial(perhaps_die, "after")
        async with await ws.board.claim(ttl=0.3) as claim:
            (await ws.case("work")).note("A is handled")
            await ws.flush()
            await claim.complete("result")
    parent.die()


async def test_a_crash_at_any_point_leaves_a_task_claimable_or_done_with_its_dependant_free(place):
    url, workspace = place

    async def what_comes_next(index):
        async with coagent.connect(url, f"{workspace}-{index}") as ws:
            claim = await ws.board.claim(wait=None)
            a, b = await ws.board.list()
            if claim.task.id == "A":
                assert (a.result, b.status) == (None, "blocked")
            else:
                assert (a.status, claim.inputs) == ("done", {"A": "result"})
                assert len((await ws.case("work")).notes()) == 1
            return claim.task.id

    with children(9, die_around_an_append, url, workspace) as victims:
        assert [await victim.exit_code() for victim in victims] == [-signal.SIGKILL] * 9
    following = await asyncio.gather(*map(what_comes_next, range(9)))
    assert (following[0], following[-1]) == ("A", "B")


async def run_workflow(parent, index, place):
    async def handler(claim):
        parent.report(claim.task.id)
        return {"id": claim.task.id, "inputs": sorted(result["id"] for result in claim.inputs.values())}

    async with coagent.connect(*place) as ws:
        await parent.ready()
        await ws.board.work(handler, concurrency=2, until_idle=True)


async def hang_in_a_task(parent, place):
    async def handler(claim):
        parent.report(claim.task.id)
        await asyncio.Event().wait()

    async with coagent.connect(*place, agent="victim") as ws:
        await ws.board.work(handler, ttl=0.4)


@pytest.mark.parametrize("name", ["montage", "rnaseq", "1000genome"])
async def test_a_real_workflow_runs_in_order_to_its_end_though_a_worker_is_killed(
    ws, place, shared_data, name
):
    graph = {t["id"]: t["after"] for t in json.loads((shared_data / f"graphs/{name}.json").read_text())}
    await ws.board.add_many([{"title": id, "id": id, "after": graph[id]} for id in reversed(graph)])
    with Child(hang_in_a_task, place) as victim, children(3, run_workflow, place) as workers:
        orphan = await victim.receive()
        await workers.start_together()
        await victim.kill()
        ran = await asyncio.gather(*(worker.reports() for worker in workers))

    assert sorted(id for ids in ran for id in ids) == sorted(graph)
    tasks = {task.id: task for task in await ws.board.list(limit=None)}
    assert [attempt.outcome for attempt in tasks[orphan].attempts] == ["lost", "done"]
    for id, parents in graph.items():
        assert tasks[id].result == {"id": id, "inputs": sorted(parents)}
        assert all(tasks[p].attempts[-1].ended <= tasks[id].attempts[0].started for p in parents)
