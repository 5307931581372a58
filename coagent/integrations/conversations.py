"""A thread as a framework's chat history."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from coagent import InvalidValue, Thread, Workspace, checks
from coagent.loops import AnyWorkspace, Loop

T = TypeVar("T")

NO_RESULT = "This call has no recorded result. It may or may not have taken effect."


class Conversation:
    def __init__(self, ws: AnyWorkspace, name: str) -> None:
        self._loop, self.name = Loop(ws), checks.name(name, "A thread's name")

    async def use(self, job: Callable[[Thread], Awaitable[T]]) -> T:
        async def run(ws: Workspace) -> T:
            return await job(await ws.thread(self.name))

        return await self._loop.run(run)

    async def messages(self, last: int | None = None) -> list[dict[str, Any]]:
        return [self._as_chat(value) for value in await self.use(lambda thread: thread.messages(last))]

    async def append(self, *messages: Any) -> None:
        if messages:
            await self.use(lambda thread: thread.append(*messages))

    async def pop(self) -> Any:
        return await self.use(Thread.pop)

    async def clear(self) -> None:
        await self.use(Thread.clear)

    def _as_chat(self, value: object) -> dict[str, Any]:
        if isinstance(value, str):  # such as a summary
            return {"role": "user", "content": value}
        if isinstance(value, dict):
            return value
        raise InvalidValue(f"Thread {self.name!r} holds a {type(value).__name__}, which is no chat message.")


def paired(
    messages: Iterable[T],
    calls: Callable[[T], list[str]],
    answers: Callable[[T], list[str]],
    stand_ins: Callable[[T, list[str]], list[T]],
) -> list[T]:
    """Each tool call directly before its results, since models refuse a history with only half of a pair.

    A crash, a second writer or a window can part them. `calls` and `answers` give a message's call ids, and
    `stand_ins` makes the results that a message's calls lack.
    """
    turns: list[list[T]] = []
    waiting: dict[str, list[T]] = {}
    for message in messages:
        if not (answered := answers(message)):
            turns.append([message])
            waiting.update(dict.fromkeys(calls(message), turns[-1]))
        elif asked := [waiting.pop(id) for id in answered if id in waiting]:
            asked[0].append(message)
    for turn in turns:
        answered = [id for result in turn[1:] for id in answers(result)]
        if missing := [id for id in calls(turn[0]) if id not in answered]:
            turn += stand_ins(turn[0], missing)
    return [message for turn in turns for message in turn]
