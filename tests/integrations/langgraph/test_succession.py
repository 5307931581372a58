"""Which of several runs may extend a thread."""

import asyncio
import random
import time

import pytest
from langgraph.checkpoint.base import id as ids
from langgraph.types import Command, interrupt

import coagent
import coagent.sync
from coagent.integrations.langgraph import CoagentSaver
from tests.integrations.langgraph.graphs import CHAT, both_channels, one_node, texts


@pytest.fixture
async def ws(tmp_path):
    async with coagent.connect(tmp_path / "state.db") as ws:
        yield ws


@both_channels
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("earlier", [[], ["first", "seen 1"]])
async def test_a_run_that_is_overtaken_raises_rather_than_lose_a_turn(ws, schema, durability, earlier):
    other = one_node(CoagentSaver(ws), schema)
    if earlier:
        await other.ainvoke({"messages": ["first"]}, CHAT)
    inside, overtaken = asyncio.Event(), asyncio.Event()

    async def slow(state):
        inside.set()
        await overtaken.wait()
        return {"messages": ["late"]}

    graph = one_node(CoagentSaver(ws), schema, slow)
    running = asyncio.create_task(graph.ainvoke({"messages": ["A"]}, CHAT, durability=durability))
    await inside.wait()
    while durability == "async" and (await other.aget_state(CHAT)).next != ("node",):
        await asyncio.sleep(0)  # its checkpoints are still on their way
    winner = texts(await other.ainvoke({"messages": ["B"]}, CHAT))
    overtaken.set()

    with pytest.raises(coagent.InvalidState, match="Another run"):
        await running
    assert texts((await other.aget_state(CHAT)).values) == winner


class Dawdling(CoagentSaver):
    """Lets the seed decide whose write lands first."""

    async def _run(self, job):
        await asyncio.sleep(self.dice.choice([0, 0, 0.002, 0.006]))
        return await super()._run(job)


@both_channels
@pytest.mark.parametrize("seed", range(4))
async def test_however_runs_interleave_a_thread_holds_what_its_last_run_saw(ws, schema, seed):
    dice, savers = random.Random(seed), [Dawdling(ws), Dawdling(ws)]
    for saver in savers:
        saver.dice = dice

    def answer(state):
        return {"messages": [f"re {texts(state)[-1]}"]}

    graphs = [one_node(saver, schema, answer) for saver in savers]
    for turn in range(12):
        runs = [
            dice.choice(graphs).ainvoke(
                {"messages": [f"{turn}{name}"]}, CHAT, durability=dice.choice(["sync", "async", "exit"])
            )
            for name in "ABC"
        ]
        results = await asyncio.gather(*runs, return_exceptions=True)
        seen = [texts(result) for result in results if not isinstance(result, coagent.InvalidState)]

        assert texts((await graphs[0].aget_state(CHAT)).values) == max(seen, key=len)


@both_channels
async def test_of_two_answers_to_one_interrupt_the_one_that_is_not_refused_is_kept(ws, schema):
    async def ask(state):
        return {"messages": [interrupt("Refund?")]}

    graphs = [one_node(CoagentSaver(ws), schema, ask) for _ in range(2)]
    await graphs[0].ainvoke({"messages": ["Help"]}, CHAT)

    runs = [
        graph.ainvoke(Command(resume=word), CHAT) for graph, word in zip(graphs, ["yes", "no"], strict=True)
    ]
    results = await asyncio.gather(*runs, return_exceptions=True)

    [winner] = [result for result in results if not isinstance(result, coagent.InvalidState)]
    assert texts((await graphs[0].aget_state(CHAT)).values) == texts(winner)


@both_channels
async def test_a_run_may_be_resumed_as_soon_as_its_stream_tells_of_the_interrupt(ws, schema):
    graph = one_node(CoagentSaver(ws), schema, lambda _: {"messages": [interrupt("Refund?")]})

    async for chunk in graph.astream({"messages": ["Help"]}, CHAT, durability="sync"):
        if "__interrupt__" in chunk:
            result = await graph.ainvoke(Command(resume="yes"), CHAT)

    assert texts(result) == texts((await graph.aget_state(CHAT)).values) == ["Help", "yes"]


async def test_of_runs_that_start_together_each_keeps_its_turn_or_raises(ws):
    graphs = [one_node(CoagentSaver(ws))] * 2 + [one_node(CoagentSaver(ws))]
    runs = [graph.ainvoke({"messages": [turn]}, CHAT) for graph, turn in zip(graphs, "ABC", strict=True)]
    results = await asyncio.gather(*runs, return_exceptions=True)

    done = {
        turn
        for turn, result in zip("ABC", results, strict=True)
        if not isinstance(result, coagent.InvalidState)
    }
    assert done
    assert done <= set(texts((await graphs[0].aget_state(CHAT)).values))


async def test_a_slow_clock_raises_rather_than_lose_a_turn(ws, monkeypatch):
    graph = one_node(CoagentSaver(ws))
    await graph.ainvoke({"messages": ["A"]}, CHAT)
    monkeypatch.setattr(ids, "_last_v6_timestamp", None)
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() - 60 * 10**9)

    with pytest.raises(coagent.InvalidState, match="clock is behind"):
        await graph.ainvoke({"messages": ["B"]}, CHAT, durability="exit")
    with pytest.raises(coagent.InvalidState, match="clock is behind"):
        await graph.ainvoke({"messages": ["B"]}, CHAT)
    with pytest.raises(coagent.InvalidState, match="clock is behind"):
        await graph.aupdate_state(CHAT, {"messages": ["B"]})


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_a_replay_or_an_edit_may_branch_from_an_old_checkpoint(ws, durability):
    graph = one_node(CoagentSaver(ws))
    for turn in "AB":
        await graph.ainvoke({"messages": [turn]}, CHAT)
    old = [state async for state in graph.aget_state_history(CHAT)][-2].config

    await graph.ainvoke(None, old, durability=durability)
    assert texts((await graph.aget_state(CHAT)).values) == ["A", "seen 1"]
    await graph.ainvoke(None, await graph.aupdate_state(old, {"messages": ["C"]}), durability=durability)
    assert texts((await graph.aget_state(CHAT)).values) == ["A", "C", "seen 2"]
