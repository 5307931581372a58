"""Threads and artifacts. Both are lists that grow at the end: of messages, and of versions."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial

from coagent import NotFound
from coagent_simulations.history import History, Operation, Violation
from coagent_simulations.linearizability import ILLEGAL, Call
from coagent_simulations.workload.actor import Actor, as_call, judge


async def append(actor: Actor) -> None:
    name, labels = actor.current("thread"), [actor.label() for _ in range(actor.random.randint(1, 2))]
    thread, messages = await actor.ws.thread(name), [actor.pad(label) for label in labels]
    with actor.call("thread.append", list=name, items=labels) as result:
        result["length"] = await thread.append(*messages, key=labels[0])
    if actor.chance(0.2):
        await thread.append(*messages, key=labels[0])  # a retry, which must add nothing
    if actor.chance(0.2):
        await thread.summarize(_summarize, keep=2)


async def _summarize(messages: list[str]) -> str:
    return f"{len(messages)} messages"


async def reread(actor: Actor, name: str | None = None) -> None:
    thread = await actor.ws.thread(name or actor.current("thread"))
    with actor.call("thread.history", list=thread.name) as result:
        result["items"] = [actor.unpad(message.value) for message in await thread.history()]


async def publish(actor: Actor) -> None:
    name, label = actor.current("artifact"), actor.label()
    with actor.call("artifacts.put", list=name, items=[label]):
        await actor.ws.artifacts.put(name, actor.pad(label).encode())
    await actor.think()
    await _fetch(actor, name)


async def _fetch(actor: Actor, name: str) -> None:
    with actor.call("artifacts.get", list=name) as result:
        result["last"] = []
        with suppress(NotFound):
            result["last"] = [actor.unpad((await actor.ws.artifacts.get(name)).decode())]


async def audit(actor: Actor) -> None:
    for name in await actor.ws.threads():
        await reread(actor, name)
    for artifact in await actor.ws.artifacts.list():
        await _fetch(actor, artifact.name)


def _step(call: Operation, items: tuple[str, ...]) -> Hashable:
    after = (*items, *call.arguments.get("items", ()))
    actual = {"length": len(after), "items": list(after), "last": list(after[-1:])}
    return after if call.outcome != "ok" or call.result.items() <= actual.items() else ILLEGAL


def check(history: History) -> Iterator[Violation]:
    lists: dict[str, list[Call]] = defaultdict(list)
    for call in history.calls("thread.append", "thread.history", "artifacts.put", "artifacts.get"):
        if call.may_have_happened:
            reads_only = "items" not in call.arguments
            lists[call.arguments["list"]].append(as_call(call, partial(_step, call), reads_only))
    yield from judge(lists, ())
