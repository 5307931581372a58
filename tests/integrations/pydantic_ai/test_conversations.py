import asyncio
import random

import pytest
from pydantic_ai import Agent, BinaryContent, ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.models.function import FunctionModel

import coagent
import coagent.sync
from coagent.integrations.pydantic_ai import CoagentConversationStore
from tests.support.processes import Child


@pytest.fixture
async def ws(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        yield ws


def said(messages):
    return [message.parts[0].content for message in messages]


def conversation(id, *texts):
    return Conversation(conversation_id=id, messages=[ModelRequest([UserPromptPart(text)]) for text in texts])


async def take_a_turn(parent, url, workspace, prompt):
    agent = Agent(FunctionModel(lambda messages, _: ModelResponse([TextPart("+".join(said(messages[::2])))])))
    async with coagent.connect(url, workspace) as ws:
        store = CoagentConversationStore(ws)
        result = await agent.run(prompt, conversation=await store.load("chat") or conversation("chat"))
        await store.save(result)
        parent.report((result.output, result.conversation.usage.requests))
        parent.die()


async def test_another_process_carries_the_conversation_on(shared_url, workspace):
    for prompt, expected in (("one", ("one", 1)), ("two", ("one+two", 2))):
        with Child(take_a_turn, shared_url, workspace, prompt) as child:
            assert await child.reports() == [expected]


async def act(store, dice, step):
    id, other, scope = dice.choice("abcd"), dice.choice("abcd"), dice.choice([None, None, None, "ann", "bob"])
    at, action = dice.randrange(4), dice.choice("ssssrbBffud")
    known = await store.load(id) or conversation(id)
    if action in "sr":
        if action == "r":
            known.messages, known.new_message_index = known.messages[:at], None
        known.messages += conversation(id, f"{step}a", f"{step}b").messages
        await store.save(known, scope=scope)
    elif action == "b":
        await store.branch(id, at=at, expected_revision=known.revision)
    elif action == "B" and (record := await store.read_record(id)) and record.branches:
        await store.branch(id, from_entry=record.branches[0], expected_revision=known.revision)
    elif action == "f":
        await store.fork(id, at=at or None, new_conversation_id=other)
    elif action == "u":
        await store.update(id, title=f"title {step}", metadata={"step": step}, scope=scope)
    elif action == "d":
        await store.delete(id, scope=scope)


async def view(store):
    return [
        (
            (record.conversation_id, record.scope, record.title, record.metadata, record.forked_from),
            [said(entry.message for entry in await store.read_history(tip)) for tip in record.branches],
            [said((await store.load(record.conversation_id, limit=n)).messages) for n in (None, 0, 3)],
        )
        for record in await store.list_conversations()
    ]


async def test_it_behaves_as_the_frameworks_own_store_and_leaves_nothing_behind(ws):
    ours, theirs = CoagentConversationStore(ws), InMemoryConversationStore()
    for step in range(150):
        outcomes = []
        for store in (ours, theirs):
            try:
                outcomes.append((await act(store, random.Random(step), step), await view(store)))
            except UserError as error:
                outcomes.append((type(error), await view(store)))
        assert outcomes[0] == outcomes[1], step

    assert await ws.threads()
    for id in "abcd":
        await ours.delete(id)
    assert (await ws.threads(), await ws.records.list()) == ([], [])


async def test_of_concurrent_saves_one_wins_and_the_rest_are_told(ws):
    store = CoagentConversationStore(ws)
    await store.save(conversation("chat", "first"))
    copies = [await store.load("chat") for _ in range(5)]
    for number, copy in enumerate(copies):
        copy.messages += conversation("chat", str(number)).messages

    outcomes = await asyncio.gather(*map(store.save, copies), return_exceptions=True)

    [winner] = [
        str(at) for at, outcome in enumerate(outcomes) if not isinstance(outcome, ConversationConflict)
    ]
    assert said((await store.load("chat")).messages) == ["first", winner]


async def test_files_come_back_through_a_sync_workspace(url, workspace):
    saved = conversation("chat", ["Look", BinaryContent(b"\xff\x00" * 50_000, media_type="image/png")])
    with coagent.sync.connect(url, workspace) as ws:
        store = CoagentConversationStore(ws)
        [entry] = await store.save(saved)

        assert (await store.read_entry(entry.id)).message.parts[0].content[1].data == b"\xff\x00" * 50_000
