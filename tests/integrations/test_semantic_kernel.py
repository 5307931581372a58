import json
from typing import ClassVar

import pytest
from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import (
    ChatMessageContent,
    FunctionCallContent,
    FunctionResultContent,
    ImageContent,
    StreamingChatMessageContent,
    TextContent,
)
from semantic_kernel.exceptions.agent_exceptions import AgentThreadOperationException
from semantic_kernel.functions import KernelArguments

import coagent
from coagent.integrations.semantic_kernel import CoagentAgentThread, plugin
from tests.support.processes import Child


class Scripted(ChatCompletionClientBase):
    SUPPORTS_FUNCTION_CALLING: ClassVar[bool] = True
    replies: list
    prompt: list | None = None

    async def _inner_get_chat_message_contents(self, chat_history, settings):
        self.prompt, reply = list(chat_history.messages), self.replies.pop(0)
        items = [TextContent(text=reply) if isinstance(reply, str) else reply]
        return [ChatMessageContent(role="assistant", items=items)]

    async def _inner_get_streaming_chat_message_contents(
        self, chat_history, settings, function_invoke_attempt
    ):
        self.prompt, reply = list(chat_history.messages), self.replies.pop(0)
        content = {"content": reply} if isinstance(reply, str) else {"items": [reply]}
        yield [StreamingChatMessageContent(role="assistant", choice_index=0, **content)]


@pytest.fixture
async def ws(workspace):
    async with coagent.connect("memory://kernel", workspace) as opened:
        yield opened


def agent(*replies, **options):
    return ChatCompletionAgent(name="a", service=Scripted(ai_model_id="m", replies=replies), **options)


def call(name, **arguments):
    return FunctionCallContent(id=name, name=f"coagent-{name}", arguments=json.dumps(arguments))


async def messages(thread):
    return [message async for message in thread.get_messages()]


async def chat_and_die(parent, url, workspace):
    async with coagent.connect(url, workspace) as ws:
        first = agent(call("add_note", case="c", text="Ann called"), "Noted.", plugins=[plugin(ws)])
        await first.get_response("I am Ann.", thread=CoagentAgentThread(ws, "chat"))
        parent.die()


async def test_another_process_carries_on_the_conversation(shared_url, workspace):
    with Child(chat_and_die, shared_url, workspace) as child:
        await child.reports()

    async with coagent.connect(shared_url, workspace) as ws:
        second, thread = agent("Ann."), CoagentAgentThread(ws, "chat")
        await second.get_response("Who am I?", thread=thread)

    hello, asked, answer, noted, question = second.service.prompt
    assert [m.content for m in (hello, noted, question)] == ["I am Ann.", "Noted.", "Who am I?"]
    assert asked.items == [call("add_note", case="c", text="Ann called")]
    assert (answer.items[0].id, answer.items[0].result) == ("add_note", '{"saved": true}')
    assert len(thread) == 6


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_agent_works_the_board(url, workspace, streaming):
    async with coagent.connect(url, workspace) as ws:
        await ws.board.add("Check invoice", id="t")
        worker = agent(
            call("claim_task", id=None, skills=None),
            call("set_fact", case="c", field="refund", value=40),
            call("finish_task", id="t", result="fine", outcome="done"),
            "Done.",
            plugins=[plugin(ws)],
            arguments=KernelArguments(api_key="not for the log"),
        )
        thread = CoagentAgentThread(ws, "chat")

        async for _ in (worker.invoke_stream if streaming else worker.invoke)("Work.", thread=thread):
            pass

        assert await ws.board.wait("t", timeout=0) == "fine" and (await ws.case("c")).get("refund") == 40
        history = await messages(thread)
        assert [m.role for m in history] == ["user", *["assistant", "tool"] * 3, "assistant"]
        assert "Check invoice" in history[2].items[0].result and history[-1].content == "Done."
        assert "not for the log" not in str(await (await ws.thread("chat")).messages())


async def test_the_plugin_tells_the_model_its_choices_and_refuses_others(ws):
    kernel = Kernel(plugins=[plugin(ws)])
    id, _, outcome = kernel.get_function("coagent", "finish_task").parameters
    assert id.is_required and not outcome.is_required
    assert outcome.schema_data["enum"] == ["done", "failed", "released"]

    worker = agent(call("add_task", title="Call", after="t"), "Oh.", kernel=kernel)
    await worker.get_response("Plan.")
    assert "valid list" in worker.service.prompt[-1].items[0].result and await ws.board.list() == []


async def test_images_and_metadata_come_back(ws, tmp_path):
    (path := tmp_path / "scan.png").write_bytes(b"\x89PNG")
    items = [TextContent(text="See:"), ImageContent.from_image_file(str(path))]
    metadata = {"signature": b"\xff", "client": object()}
    thread = CoagentAgentThread(ws, "chat")
    await thread.on_new_message(ChatMessageContent(role="user", items=items, name="ann", metadata=metadata))
    path.unlink()

    (message,) = await messages(thread)

    assert (message.name, message.content, message.metadata) == ("ann", "See:", {"signature": b"\xff"})
    assert (message.items[1].data, message.items[1].mime_type) == (b"\x89PNG", "image/png")


async def test_a_call_whose_result_was_never_stored_does_not_spoil_the_thread(ws):
    thread = CoagentAgentThread(ws, "chat")
    await thread.on_new_message(ChatMessageContent(role="assistant", items=[call("claim_task")]))
    assert len(await messages(thread)) == 1

    await (second := agent("Unsure.")).get_response("Well?", thread=thread)

    (result,) = second.service.prompt[1].items
    assert isinstance(result, FunctionResultContent) and result.id == "claim_task"
    assert "may or may not" in result.result


async def test_a_window_a_summary_and_deletion_with_a_blocking_workspace(workspace):
    with coagent.sync.connect("memory://kernel", workspace) as ws:
        thread = CoagentAgentThread(ws, "chat")
        for text in "abc":
            await thread.on_new_message(text)
        assert [m.content for m in await messages(CoagentAgentThread(ws, "chat", last=2))] == ["b", "c"]
        ws.thread("chat").summarize(lambda old: "".join(m["content"] for m in old), keep=1)
        assert [m.content for m in await messages(thread)] == ["ab", "c"]

        await thread.delete()

        assert ws.thread("chat").history() == []
        with pytest.raises(AgentThreadOperationException):
            await messages(thread)
