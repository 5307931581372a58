"""Calling users' functions, whether `async def` or plain."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from inspect import isawaitable, iscoroutinefunction
from math import inf
from typing import Any, Protocol

import anyio.to_thread


class Caller(Protocol):
    """A thread that is waiting in the sync API."""

    def run(self, job: Callable[[], Any]) -> Awaitable[Any]: ...


caller: ContextVar[Caller | None] = ContextVar("coagent.caller", default=None)


def is_async(fn: Callable[..., Any]) -> bool:
    return iscoroutinefunction(fn) or iscoroutinefunction(type(fn).__call__)


def as_async(fn: Callable[..., Any], threads: bool = True) -> Callable[..., Awaitable[Any]]:
    """A plain function runs in a thread, and gets the sync twin of any handle among its arguments.

    Under the sync API that is the caller's own thread, to which the function's objects may be tied.
    """
    if is_async(fn):
        return fn
    waiting = caller.get()

    async def in_thread(*arguments: Any) -> Any:
        from coagent.sync.bridge import from_async, to_async  # the sync API is built on the handles

        wrapped = [from_async(argument) for argument in arguments]
        if waiting:
            result = await waiting.run(lambda: fn(*wrapped))
        elif threads:
            # A thread cannot be stopped, and waiting for a hung one would hold its caller for ever.
            unlimited = anyio.CapacityLimiter(inf)
            result = await anyio.to_thread.run_sync(fn, *wrapped, abandon_on_cancel=True, limiter=unlimited)
        else:
            result = fn(*wrapped)
        if not isawaitable(result):
            return result
        # `lambda claim: handle(ws, claim)` is plain, but its coroutine needs the async handles after all.
        for argument in wrapped:
            to_async(argument)
        return await result

    return in_thread
