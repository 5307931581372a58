"""One durable write through each interface, by the size of the value and of the workspace."""

import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

import coagent
from benchmarks.processes import alone, meet, now
from benchmarks.rows import AtMost, Row, Sample, Trial, check, text
from benchmarks.workloads.growth import with_tasks

Write = Callable[[str, str], Awaitable[object]]  # stores a value under an id
Interface = Callable[[Trial], AbstractAsyncContextManager[Write]]
LONGEST_ARGUMENT = 131_000  # on Linux


def command(trial: Trial, *words: str) -> list[str]:
    return [sys.executable, "-m", "coagent", "--url", trial.url, "--workspace", trial.workspace(), *words]


@asynccontextmanager
async def async_api(trial: Trial) -> AsyncIterator[Write]:
    async with trial.connect() as ws:
        yield lambda id, value: ws.board.add("noop", id=id, payload=value)


@asynccontextmanager
async def sync_api(trial: Trial) -> AsyncIterator[Write]:
    async def write(id: str, value: str) -> None:
        ws.board.add("noop", id=id, payload=value)

    with coagent.sync.connect(trial.url, trial.workspace()) as ws:
        yield write


@asynccontextmanager
async def tools(trial: Trial) -> AsyncIterator[Write]:
    from coagent.tools import Tools

    async with trial.connect() as ws:
        add = next(function for function in Tools(ws).functions() if function.__name__ == "add_task")
        yield lambda id, value: add("noop", details=value, id=id)


@asynccontextmanager
async def chat_history(trial: Trial) -> AsyncIterator[Write]:
    from coagent.integrations.conversations import Conversation

    async with trial.connect() as ws:
        chat = Conversation(ws, "chat")
        yield lambda id, value: chat.append({"role": "user", "content": value})


@asynccontextmanager
async def mcp(trial: Trial) -> AsyncIterator[Write]:
    from mcp import Client, StdioServerParameters

    program, *words = command(trial, "mcp")
    outbox = {"COAGENT_OUTBOX": str(trial.directory / "outbox")}  # the client passes on few variables
    async with Client(StdioServerParameters(command=program, args=words, env=outbox)) as client:
        yield lambda id, value: client.call_tool("add_task", {"title": "noop", "details": value, "id": id})


@asynccontextmanager
async def cli(trial: Trial) -> AsyncIterator[Write]:
    async def write(id: str, value: str) -> None:
        words = ["task", "add", "noop", "--id", id, "--payload", value]
        if len(value) > LONGEST_ARGUMENT:
            (file := trial.directory / "value").write_text(value)
            words = ["artifact", "put", id, str(file)]
        subprocess.run(command(trial, *words), check=True, stdout=subprocess.DEVNULL)

    yield write


async def read_back(ws: coagent.Workspace, id: str) -> object:
    if id.startswith("chat history"):
        return (await (await ws.thread("chat")).messages(1))[0]["content"]
    try:
        return (await ws.board.get(id)).payload
    except coagent.NotFound:
        return (await ws.artifacts.get(id)).decode()


# The CLI is first, to meet the workspace at its stated size.
INTERFACES: dict[str, Interface] = {
    "CLI": cli,
    "async": async_api,
    "sync": sync_api,
    "tools": tools,
    "chat history": chat_history,
    "MCP": mcp,
}


async def time_writes(trial: Trial, name: str, size: int, calls: int) -> tuple[list[float], dict[str, str]]:
    """The mean ms of a write in each round, and the last that was written."""
    means = []
    async with INTERFACES[name](trial) as write:
        await write(f"{name}-warm", "up")
        await meet()
        for turn in range(trial.rounds):
            values = {f"{name}-{turn}-{number}": text(size) for number in range(calls)}
            start = now()
            for id, value in values.items():
                await write(id, value)
            means.append((now() - start) * 1000 / calls)
    return means, dict([values.popitem()])


async def verify(trial: Trial, written: dict[str, str]) -> None:
    async with trial.connect() as ws:
        for id, value in written.items():
            check(await read_back(ws, id) == value, f"another process reads {id} as it was written")


def measure(size: int, tasks: int, calls: int, trial: Trial) -> list[Sample]:
    alone(with_tasks, trial, trial.count(tasks))
    means, written = {}, dict[str, str]()
    for name in INTERFACES:
        count = 1 if name == "CLI" else trial.count(calls, least=1)
        means[f"ms, {name}"], last = alone(time_writes, trial, name, trial.count(size, least=100), count)
        written |= last
    alone(verify, trial, written)
    return [dict(zip(means, turn, strict=True)) for turn in zip(*means.values(), strict=True)]


ROWS = [
    Row(
        "write-100B",
        "100 B, among 1,000 tasks",
        partial(measure, 100, 1_000, 100),
        goals=(AtMost(300, "ms, CLI"),),
        once=True,
    ),
    Row("write-100kB", "100 kB, among 1,000 tasks", partial(measure, 100_000, 1_000, 20), once=True),
    Row("write-10MB", "10 MB, among 1,000 tasks", partial(measure, 10_000_000, 1_000, 1), once=True),
    Row("write-crowded", "100 B, among 100,000 tasks", partial(measure, 100, 100_000, 100), once=True),
]
