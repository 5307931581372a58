import asyncio
import operator
import os
import random
import sys
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import coagent
import coagent.sync
from coagent.integrations.langgraph import CoagentSaver, checkpoints, journal
from tests.integrations.langgraph.graphs import CHAT, Plain, both_channels, one_node, texts
from tests.support.processes import Child


@pytest.fixture
async def ws(tmp_path):
    async with coagent.connect(tmp_path / "state.db") as ws:
        yield ws


async def approve_refund(parent, url, workspace, schema, given):
    model = GenericFakeChatModel(messages=iter(["Refund $40?"]))

    async def draft(state):
        parent.report("model")
        return {"messages": [await model.ainvoke(state["messages"])]}

    class Review(TypedDict):
        verdict: str

    review = one_node(None, Review, lambda _: {"verdict": interrupt("approve?")})

    async def decide(state):
        return {"messages": [AIMessage((await review.ainvoke({}))["verdict"])]}

    async with coagent.connect(url, workspace) as ws:
        builder = StateGraph(schema).add_sequence([draft, decide]).add_edge(START, "draft")
        parent.report(texts(await builder.compile(checkpointer=CoagentSaver(ws)).ainvoke(given, CHAT)))
        parent.die()


@both_channels
async def test_another_process_resumes_an_interrupt_inside_a_subgraph(shared_url, workspace, schema):
    with Child(approve_refund, shared_url, workspace, schema, {"messages": [HumanMessage("Help")]}) as first:
        assert await first.reports() == ["model", ["Help", "Refund $40?"]]
    with Child(approve_refund, shared_url, workspace, schema, Command(resume="yes")) as second:
        assert await second.reports() == [["Help", "Refund $40?", "yes"]]


async def wander(graphs, schema):
    """Turns, edits and forks, through any of the graphs."""
    dice, seen = random.Random(1), []
    for turn in range(45):
        graph, config = dice.choice([graphs[0], graphs[-1]]), CHAT
        durability = dice.choice(["sync", "async", "exit"])
        if turn % 9 == 8:
            config = dice.choice(
                [s async for s in graph.aget_state_history(CHAT, limit=5) if not s.next]
            ).config
        if turn % 7 == 6 and schema is Plain:
            old = (await graph.aget_state(CHAT)).values["messages"]
            await graph.aupdate_state(
                CHAT, {"messages": [RemoveMessage(old[1].id), AIMessage("x", id=old[2].id)]}
            )
        given = {"messages": [HumanMessage(f"turn {turn} " * 20)]}
        seen.append(texts(await graph.ainvoke(given, config, durability=durability)))
    return seen, [
        (texts(s.values), s.next, s.metadata["step"]) async for s in graphs[0].aget_state_history(CHAT)
    ]


@both_channels
@pytest.mark.parametrize("forgetful", [False, True])
async def test_two_savers_in_turn_give_what_langgraphs_own_does(ws, schema, forgetful, monkeypatch):
    if forgetful:
        monkeypatch.setattr(journal, "MOST_ENTRIES", 3)
        monkeypatch.setattr(journal, "FIRST_PAGE", 1)
        monkeypatch.setattr(journal, "CACHE_BYTES", 0)
    ours = await wander([one_node(CoagentSaver(ws), schema) for _ in range(2)], schema)

    assert ours == await wander([one_node(InMemorySaver(), schema)], schema)
    assert texts((await one_node(CoagentSaver(ws), schema).aget_state(CHAT)).values) == ours[0][-1]


async def put(saver, config, **values):
    checkpoint = {
        **empty_checkpoint(),
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, 1),
    }
    return await saver.aput(config, checkpoint, {}, checkpoint["channel_versions"])


async def values_at(saver, config):
    return (await saver.aget_tuple(config)).checkpoint["channel_values"]


async def test_a_message_changed_in_place_is_stored_as_it_then_is(ws):
    saver, message, config = CoagentSaver(ws), AIMessage("a" * 200, additional_kwargs={"n": [1]}), CHAT
    stored = []
    for value in (1, True, 1.0, {"deep": None}):
        message.additional_kwargs["n"][0] = value
        stored.append((config := await put(saver, config, messages=[message]), repr(message)))

    for reader in (saver, saver, CoagentSaver(ws)):
        for config, expected in stored:
            [loaded] = (await values_at(reader, config))["messages"]
            assert repr(loaded) == expected
            loaded.additional_kwargs["n"].append("a reader's own change")


async def test_writers_racing_on_one_thread_lose_no_checkpoint(shared_url, workspace):
    async def write(name):
        async with coagent.connect(shared_url, workspace) as ws:
            saver, config = CoagentSaver(ws), CHAT
            for length in range(1, 16):
                config = await put(saver, config, lines=[f"{name}{n}" * 99 for n in range(length)])

    await asyncio.gather(*map(write, "abc"))

    async with coagent.connect(shared_url, workspace) as ws:
        found = [saved.checkpoint["channel_values"]["lines"] async for saved in CoagentSaver(ws).alist(CHAT)]
    assert sorted(found) == [
        [f"{name}{n}" * 99 for n in range(end)] for name in "abc" for end in range(1, 16)
    ]


@both_channels
async def test_removing_and_copying_keep_the_latest_state(ws, schema):
    graph, keeper, expected = one_node(CoagentSaver(ws), schema), CoagentSaver(ws), []
    for turn in range(12):
        expected += [f"turn {turn}", f"seen {2 * turn + 1}"]
        config = {**CHAT, "metadata": {"run_id": f"run {turn}"}}
        assert texts(await graph.ainvoke({"messages": [HumanMessage(expected[-2])]}, config)) == expected
        if turn in (1, 2, 8):
            await keeper.aprune(["chat"])
            assert len([saved async for saved in keeper.alist(CHAT)]) == 1
        if turn in (5, 10):
            await keeper.adelete_for_runs([f"run {turn - 1}"])
    await keeper.acopy_thread("chat", "chat/copy")
    await keeper.adelete_thread("chat")

    assert texts((await graph.aget_state({"configurable": {"thread_id": "chat/copy"}})).values) == expected
    await keeper.adelete_thread("chat/copy")
    assert (await ws.threads(), await ws.records.list()) == ([], [])


async def test_a_checkpoint_is_whole_though_its_parent_was_deleted_meanwhile(ws):
    saver, lines = CoagentSaver(ws), ["a" * 500, "b" * 500]
    parent = await put(saver, CHAT, lines=lines[:1])
    await CoagentSaver(ws).adelete_thread("chat")
    await put(CoagentSaver(ws), CHAT, lines=["z" * 500])

    assert await values_at(CoagentSaver(ws), await put(saver, parent, lines=lines)) == {"lines": lines}


async def test_a_thousand_turns_of_a_kilobyte_take_under_twenty_megabytes(tmp_path):
    async def speak(state):
        return {"messages": [AIMessage(os.urandom(500).hex())]}

    async def route(state):
        return "speak" if len(state["messages"]) < 1000 else END

    builder = StateGraph(Plain).add_node(speak).add_edge(START, "speak").add_conditional_edges("speak", route)
    async with coagent.connect(tmp_path / "state.db") as ws:
        config = {**CHAT, "recursion_limit": 2000}
        state = await builder.compile(checkpointer=CoagentSaver(ws)).ainvoke({"messages": []}, config)
        assert (await values_at(CoagentSaver(ws), CHAT))["messages"] == state["messages"]

    assert 1e6 < sum(file.stat().st_size for file in tmp_path.glob("state.db*")) < 20e6


async def test_a_subgraph_that_is_sent_the_conversation_does_not_store_it_again(ws):
    builder = StateGraph(Plain).add_node("inner", one_node(None))
    graph = builder.add_conditional_edges(START, lambda state: [Send("inner", state)]).compile(
        CoagentSaver(ws)
    )
    for _ in range(40):
        await graph.ainvoke({"messages": [HumanMessage(os.urandom(5000).hex())]}, CHAT)

    stored = [message for name in await ws.threads() for message in await (await ws.thread(name)).messages()]
    assert 400_000 < sum(map(len, stored)) < 4 * 400_000


@dataclass
class Refund:
    amount: int


class Case(BaseModel):
    refunds: Annotated[list[Refund], operator.add] = []


async def test_the_programs_own_classes_come_back_once_it_has_named_them(ws):
    def graph(**options):
        return one_node(CoagentSaver(ws, **options), Case, lambda _: {"refunds": [Refund(40)]})

    with pytest.raises(coagent.InvalidValue, match=r"Refund.*types="):
        await graph().ainvoke({}, {"configurable": {"thread_id": "untold"}})
    await graph(types=[Case]).ainvoke({}, CHAT)

    assert (await graph(types=[Case]).aget_state(CHAT)).values == {"refunds": [Refund(40)]}


async def test_nothing_that_the_log_names_is_imported_or_unpickled(ws, tmp_path, monkeypatch):
    (tmp_path / "elsewhere.py").write_text("import enum\nColour = enum.Enum('Colour', 'red')\nclass Odd: ...")
    monkeypatch.syspath_prepend(tmp_path)
    elsewhere = __import__("elsewhere")
    trusting = CoagentSaver(ws, serde=JsonPlusSerializer(pickle_fallback=True))
    with pytest.raises(coagent.InvalidValue, match="pickle"):
        await put(trusting, CHAT, value=elsewhere.Odd())
    with monkeypatch.context() as unguarded:
        unguarded.setattr(checkpoints, "WithoutPickle", lambda serde: serde)
        configs = [
            await put(trusting, CHAT, value=value) for value in (elsewhere.Colour.red, elsewhere.Odd())
        ]
    del sys.modules["elsewhere"]

    for config, cause in zip(configs, ("elsewhere.Colour", "pickle"), strict=True):
        with pytest.raises(coagent.InvalidValue, match=cause):
            await CoagentSaver(ws).aget_tuple(config)
    with pytest.raises(coagent.InvalidValue, match="pickle"):
        await CoagentSaver(ws, serde=trusting.serde).aget_tuple(configs[1])
    assert "elsewhere" not in sys.modules


@both_channels
def test_a_sync_workspace_serves_sync_and_async_graphs(url, workspace, schema):
    with coagent.sync.connect(url, workspace) as ws:
        graph = one_node(CoagentSaver(ws), schema)
        graph.invoke({"messages": [HumanMessage("a")]}, CHAT)
        asyncio.run(graph.ainvoke({"messages": [HumanMessage("b")]}, CHAT))

        assert texts(next(graph.get_state_history(CHAT)).values) == ["a", "seen 1", "b", "seen 3"]


async def test_an_async_workspace_serves_a_sync_graph_from_a_thread_only(ws):
    graph = one_node(CoagentSaver(ws))
    with pytest.raises(coagent.InvalidState, match="ainvoke"):
        graph.invoke({"messages": ["a"]}, CHAT)

    assert texts(await asyncio.to_thread(graph.invoke, {"messages": ["a"]}, CHAT)) == ["a", "seen 1"]


async def test_a_worker_that_has_lost_its_claim_saves_nothing(ws, tmp_path):
    task, saver = await ws.board.add("Chat"), CoagentSaver(ws)

    def work():
        with coagent.sync.connect(tmp_path / "state.db") as own, own.board.claim():
            with coagent.sync.connect(tmp_path / "state.db") as other:
                other.board.cancel(task.id)
            one_node(CoagentSaver(own)).invoke({"messages": ["late"]}, CHAT)

    with pytest.raises(coagent.LeaseLost):
        await asyncio.to_thread(work)
    assert await saver.aget_tuple(CHAT) is None


async def test_an_encrypting_serializer_leaves_no_content_in_the_clear(ws):
    class Reversing:
        def encrypt(self, plaintext):
            return "reversed", os.urandom(8) + plaintext[::-1]

        def decrypt(self, name, ciphertext):
            return ciphertext[8:][::-1]

    def graph():
        return one_node(CoagentSaver(ws, serde=EncryptedSerializer(Reversing())))

    for _ in range(2):
        state = await graph().ainvoke({"messages": ["secret"]}, CHAT)

    assert texts(state) == ["secret", "seen 1", "secret", "seen 3"]
    stored = [message for name in await ws.threads() for message in await (await ws.thread(name)).messages()]
    assert b"terces" in b"".join(stored)
    assert b"secret" not in b"".join(stored)


async def test_a_transcript_channel_is_refused(ws):
    class Transcribed(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    with pytest.raises((TypeError, coagent.InvalidValue), match=r"(?i)transcript"):
        await one_node(CoagentSaver(ws), Transcribed).ainvoke({"messages": ["a"]}, CHAT)


@pytest.mark.parametrize(
    "more",
    [lambda: os.urandom(500).hex(), lambda: [random.random() for _ in range(110)]],
    ids=["str", "floats"],
)
async def test_a_growing_string_or_list_of_numbers_is_not_stored_again(ws, more):
    saver, config, value = CoagentSaver(ws), CHAT, more()
    for _ in range(100):
        config = await put(saver, config, value=(value := value + more()))

    assert await values_at(CoagentSaver(ws), CHAT) == {"value": value}
    stored = [message for name in await ws.threads() for message in await (await ws.thread(name)).messages()]
    assert sum(map(len, stored)) < 400_000
