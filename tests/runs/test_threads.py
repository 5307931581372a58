import asyncio
from dataclasses import dataclass

import pytest

import coagent
from coagent import InvalidValue, ThreadChanged
from tests.support import Wire

HELLO = {"role": "user", "content": "Hi"}


@pytest.fixture
async def thread(ws):
    return await ws.thread("chat")


async def test_several_writers_get_one_order_and_whole_appends(url, workspace):
    async with coagent.connect(url, workspace, "a") as a, coagent.connect(url, workspace, "b") as b:
        threads = {"a": await a.thread("chat"), "b": await b.thread("chat")}
        appends = [threads[who].append((who, n), (who, n)) for n in range(20) for who in "ab"]
        assert sorted(await asyncio.gather(*appends)) == list(range(2, 81, 2))

        history, messages = await threads["a"].history(), await threads["b"].messages()
    assert [message.value for message in history] == messages
    assert messages[::2] == messages[1::2]
    assert all(message.author == message.value[0] for message in history)


async def test_one_bad_message_appends_none(ws, thread):
    for messages in [(HELLO, object()), ()]:
        with pytest.raises(InvalidValue):
            await thread.append(*messages)

    assert (await thread.messages(), await ws.threads()) == ([], [])


async def test_a_key_appends_once_until_its_message_is_taken_away(thread):
    assert [await thread.append("a", key="k"), await thread.append("b")] == [1, 2]
    assert await thread.append("other", key="k", expect=0) == 1
    assert [await thread.pop(), await thread.pop(), await thread.pop()] == ["b", "a", None]

    await thread.append("again", key="k")
    assert await thread.messages() == ["again"]


async def test_expect_refuses_an_append_to_a_thread_that_has_grown(thread):
    await thread.append("a", expect=0)

    with pytest.raises(ThreadChanged) as caught:
        await thread.append("b", expect=0)
    assert (caught.value.length, await thread.messages()) == (1, ["a"])


async def test_concurrent_pops_each_get_another_message(thread, other):
    await thread.append(*range(6))
    handles = [thread, await other.thread("chat")] * 3

    assert sorted(await asyncio.gather(*(handle.pop() for handle in handles))) == list(range(6))


async def test_parts_of_a_thread_and_their_types(thread):
    @dataclass
    class Turn:
        n: int

    await thread.append(*map(Turn, range(3)))

    assert await thread.messages(last=2, type=Turn) == [Turn(1), Turn(2)]
    assert [len(await thread.messages(last=n)) for n in (0, 9)] == [0, 3]
    assert [(message.index, message.value) for message in await thread.history(1, -1)] == [(1, {"n": 1})]


async def test_reading_the_last_messages_does_not_load_the_rest(place, ws, thread):
    for n in range(200):
        await thread.append(bytes([n]) * 50_000)
    await ws.compact()
    loaded = []

    async def opener():
        transport = await Wire(place)()
        get = transport.get_blob

        async def counting(*arguments):
            loaded.append(len(data := await get(*arguments)))
            return data

        transport.get_blob = counting
        return transport

    async with coagent.connect(opener) as reader:
        assert await (await reader.thread("chat")).messages(last=1) == [bytes([199]) * 50_000]
    assert 0 < sum(loaded) < 2_500_000


async def test_summaries_build_on_each_other_and_keep_the_originals(thread):
    await thread.append(*"abc")
    assert await thread.summarize("+".join, keep=3) is None
    await thread.summarize("+".join, keep=1)
    await thread.append(*"de")
    summary = await thread.summarize("+".join, keep=1)

    assert (summary.covers, summary.author, await thread.messages()) == (4, "ada", ["a+b+c+d", "e"])
    assert [message.value for message in await thread.history()] == list("abcde")


async def test_a_chats_summary_is_a_message_without_the_systems_authority(thread):
    await thread.append(HELLO, HELLO)
    await thread.summarize(lambda messages: "Greetings", keep=1)

    assert await thread.messages() == [{"role": "user", "content": "Greetings"}, HELLO]


@pytest.mark.parametrize(
    "summarizer", [lambda messages: 1 / 0, lambda messages: None], ids=["raises", "None"]
)
async def test_a_failing_summarizer_changes_nothing(thread, summarizer):
    await thread.append(HELLO, HELLO)
    with pytest.raises((ZeroDivisionError, InvalidValue)):
        await thread.summarize(summarizer, keep=0)

    assert await thread.messages() == [HELLO, HELLO]


@pytest.mark.parametrize("meanwhile", ["clear", "delete", "summarize"])
async def test_a_summary_that_was_overtaken_is_dropped(ws, thread, meanwhile):
    async def summarizer(messages):
        if meanwhile == "summarize":
            await thread.summarize(lambda messages: "x", keep=0)
        else:
            await (thread.clear() if meanwhile == "clear" else ws.delete("thread", "chat"))
            await thread.append("x")
        await thread.append("y", "z")
        return "stale"

    await thread.append(*"abc")
    await thread.summarize(summarizer, keep=1)

    assert await thread.messages() == ["x", "y", "z"]


async def test_popping_into_a_summary_brings_the_originals_back(thread):
    await thread.append(*"abc")
    await thread.summarize("".join, keep=0)
    await thread.pop()

    assert await thread.messages() == ["a", "b"]


EXCHANGES = {
    "chat completions": [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}, {"id": "2"}]},
        {"role": "tool", "tool_call_id": "1", "content": "x"},
        {"role": "tool", "tool_call_id": "2", "content": "y"},
    ],
    "responses": [
        *({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in "12"),
        *({"type": "function_call_output", "call_id": id, "output": "x"} for id in "12"),
    ],
    "content blocks": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "x"}]},
    ],
}


@pytest.mark.parametrize("style", EXCHANGES)
async def test_a_summary_never_parts_a_tool_call_from_its_results(ws, style):
    exchange = EXCHANGES[style]
    for arrived in range(1, len(exchange) + 1):
        for keep in range(arrived + 1):
            thread = await ws.thread(f"{arrived} {keep}")
            await thread.append(HELLO, *exchange[:arrived])
            await thread.summarize(lambda messages: "summary", keep=keep)
            await thread.append(*exchange[arrived:], HELLO)

            assert (await thread.messages())[1:-1] in ([], exchange), (arrived, keep)
