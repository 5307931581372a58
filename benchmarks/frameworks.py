"""Times adapters in their frameworks' environment, which lacks the harness's own dependencies.

It reads a `Request` from standard input, and leaves the samples in the file that this names.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

import coagent
from benchmarks.rows import Sample, check, text

Write = Callable[[str, str], Awaitable[object]]
Read = Callable[[str], Awaitable[object]]


class Load(msgspec.Struct):
    label: str
    workspace: str
    size: int
    calls: int


class Request(msgspec.Struct):
    url: str
    environment: str
    loads: list[Load]
    rounds: int
    output: str


def langgraph_saver(ws: Any) -> tuple[Write, Read]:
    from langgraph.checkpoint.base import empty_checkpoint

    from coagent.integrations.langgraph import CoagentSaver

    saver = CoagentSaver(ws)

    def config(id: str) -> Any:
        return {"configurable": {"thread_id": id, "checkpoint_ns": ""}}

    async def write(id: str, value: str) -> None:
        checkpoint = empty_checkpoint() | {"channel_values": {"text": value}, "channel_versions": {"text": 1}}
        await saver.aput(config(id), checkpoint, {"source": "loop", "step": 0}, {"text": 1})

    async def read(id: str) -> object:
        return (await saver.aget(config(id)))["channel_values"]["text"]

    return write, read


def langgraph_store(ws: Any) -> tuple[Write, Read]:
    from coagent.integrations.langgraph import CoagentStore

    store = CoagentStore(ws)

    async def read(id: str) -> object:
        return (await store.aget(("notes",), id)).value["text"]

    return lambda id, value: store.aput(("notes",), id, {"text": value}), read


def crewai_flow(ws: Any) -> tuple[Write, Read]:
    from coagent.integrations.crewai import CoagentFlowPersistence

    persistence = CoagentFlowPersistence(ws)

    async def write(id: str, value: str) -> None:
        persistence.save_state(id, "step", {"id": id, "text": value})

    async def read(id: str) -> object:
        return persistence.load_state(id)["text"]

    return write, read


def autogen_context(ws: Any) -> tuple[Write, Read]:
    from autogen_core.models import UserMessage

    from coagent.integrations.autogen import CoagentChatContext

    async def write(id: str, value: str) -> None:
        await CoagentChatContext(ws, id).add_message(UserMessage(content=value, source="user"))

    async def read(id: str) -> object:
        return (await CoagentChatContext(ws, id).get_messages())[-1].content

    return write, read


def semantic_kernel_thread(ws: Any) -> tuple[Write, Read]:
    from coagent.integrations.semantic_kernel import CoagentAgentThread

    async def read(id: str) -> object:
        return [message async for message in CoagentAgentThread(ws, id).get_messages()][-1].content

    return lambda id, value: CoagentAgentThread(ws, id).on_new_message(value), read


def openai_session(ws: Any) -> tuple[Write, Read]:
    from coagent.integrations.openai_agents import CoagentSession

    async def read(id: str) -> object:
        return (await CoagentSession(ws, id).get_items())[-1]["content"]

    return lambda id, value: CoagentSession(ws, id).add_items([{"role": "user", "content": value}]), read


def pydantic_ai_store(ws: Any) -> tuple[Write, Read]:
    from pydantic_ai.conversation import Conversation
    from pydantic_ai.messages import ModelRequest

    from coagent.integrations.pydantic_ai import CoagentConversationStore

    store = CoagentConversationStore(ws)

    async def write(id: str, value: str) -> None:
        await store.save(Conversation(conversation_id=id, messages=[ModelRequest.user_text_prompt(value)]))

    async def read(id: str) -> object:
        return (await store.load(id)).messages[-1].parts[0].content

    return write, read


ADAPTERS = {  # by environment
    ".venv-frameworks": {
        "LangGraph saver": langgraph_saver,
        "LangGraph store": langgraph_store,
        "AutoGen": autogen_context,
        "OpenAI Agents": openai_session,
        "Pydantic AI": pydantic_ai_store,
    },
    ".venv-frameworks-2": {"CrewAI": crewai_flow, "Semantic Kernel": semantic_kernel_thread},
}


@asynccontextmanager
async def connected(request: Request, load: Load) -> AsyncIterator[dict[str, tuple[Write, Read]]]:
    adapters = ADAPTERS[request.environment]
    async with AsyncExitStack() as stack:
        if crewai_flow in adapters.values():  # it takes only a blocking connection
            ws = stack.enter_context(coagent.sync.connect(request.url, load.workspace))
        else:
            ws = await stack.enter_async_context(coagent.connect(request.url, load.workspace))
        yield {name: adapter(ws) for name, adapter in adapters.items()}


async def time_adapter(
    name: str, write: Write, read: Read, load: Load, rounds: int
) -> tuple[list[float], tuple[str, str]]:
    """The mean ms of a write and its read in each round, and the last id and value."""
    await write(warm := f"{name}, {load.label}, warm", "up")
    await read(warm)
    means = []
    for turn in range(rounds):
        values = {f"{name}, {load.label}, {turn}-{number}": text(load.size) for number in range(load.calls)}
        start, found = time.perf_counter(), {}
        for id, value in values.items():
            await write(id, value)
            found[id] = await read(id)
        means.append((time.perf_counter() - start) * 1000 / load.calls)
        check(found == values, f"{name} reads what it wrote")
    return means, values.popitem()


async def time_all(request: Request) -> list[Sample]:
    samples: list[Sample] = [{} for _ in range(request.rounds)]
    for load in request.loads:
        written = {}
        async with connected(request, load) as opened:
            for name, (write, read) in opened.items():
                means, written[name] = await time_adapter(name, write, read, load, request.rounds)
                for sample, mean in zip(samples, means, strict=True):
                    sample[f"ms, {name}, {load.label}"] = mean
        async with connected(request, load) as opened:
            for name, (id, value) in written.items():
                _, read = opened[name]
                check(await read(id) == value, f"a new connection reads {id} as it was written")
    return samples


if __name__ == "__main__":
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    Path(request.output).write_bytes(msgspec.json.encode(asyncio.run(time_all(request))))
