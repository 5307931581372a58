"""Calling users' functions, whether `async def` or plain."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from inspect import CO_COROUTINE, isawaitable, iscoroutinefunction
from math import inf
from types import FunctionType
from typing import Any, Protocol

import anyio.to_thread


class Caller(Protocol):
    """A thread that is waiting in the sync API."""

    def run(self, job: Callable[[], Any]) -> Awaitable[Any]: ...


caller: ContextVar[Caller | None] = ContextVar("coagent.caller", default=None)


def is_async(fn: Callable[..., Any]) -> bool:
    return iscoroutinefunction(fn) or iscoroutinefunction(type(fn).__call__)


def as_async(
    fn: Callable[..., Any], threads: bool = True, ended: Callable[[], None] | None = None
) -> Callable[..., Awaitable[Any]]:
    """A plain function runs in a thread, and gets the sync twin of any handle among its arguments.

    Under the sync API that is the caller's own thread, to which the function's objects may be tied.
    `ended` is called once `fn` is no longer running, which for a thread can be long after a cancellation.
    """
    if ended is None and (_is_async_def(fn) or is_async(fn)):
        return fn
    return _wrapped(fn, threads, ended)


def _is_async_def(fn: Callable[..., Any]) -> bool:
    """The usual case, at a tenth of the cost."""
    return type(fn) is FunctionType and bool(fn.__code__.co_flags & CO_COROUTINE)


def _wrapped(
    fn: Callable[..., Any], threads: bool, ended: Callable[[], None] | None
) -> Callable[..., Awaitable[Any]]:
    waiting = caller.get()

    async def call(*arguments: Any) -> Any:
        job = _Job(fn, arguments, ended)
        try:
            if is_async(fn):
                return await fn(*arguments)
            if waiting:
                result = await waiting.run(job.run)
            else:
                result = await _in_thread(job.run) if threads else job.run()
            if not isawaitable(result):
                return result
            job.make_handles_async()  # `lambda claim: handle(ws, claim)` is plain, but its coroutine is not
            return await result
        finally:
            job.leave()

    return call


def _in_thread(job: Callable[[], Any]) -> Awaitable[Any]:
    # A thread cannot be stopped, and waiting for a hung one would hold its caller for ever.
    return anyio.to_thread.run_sync(job, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(inf))


class _Job:
    def __init__(
        self, fn: Callable[..., Any], arguments: tuple[Any, ...], ended: Callable[[], None] | None
    ) -> None:
        self._fn, self._arguments, self._ended = fn, arguments, ended
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        self._running = self._left = False

    def run(self) -> Any:
        from coagent.sync.bridge import from_async  # the sync API is built on the handles

        with self._lock:
            if self._left:
                return None
            self._running = True
        try:
            self._arguments = tuple(map(from_async, self._arguments))
            return self._fn(*self._arguments)
        finally:
            with self._lock:
                self._running, is_last = False, self._left
            if is_last and self._ended:
                with suppress(RuntimeError):  # the loop has closed
                    self._loop.call_soon_threadsafe(self._ended)

    def make_handles_async(self) -> None:
        from coagent.sync.bridge import to_async

        for argument in self._arguments:
            to_async(argument)

    def leave(self) -> None:
        with self._lock:
            self._left, is_last = True, not self._running
        if is_last and self._ended:
            self._ended()
