"""Calling the async handles from a thread. No rule of the product lives in this package."""

import asyncio
import concurrent.futures
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from inspect import iscoroutinefunction
from queue import Empty, SimpleQueue
from types import TracebackType
from typing import Any, ClassVar, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from coagent import callbacks, fences
from coagent.errors import CoagentError, InvalidState
from coagent.replica.replica import Replica

P = ParamSpec("P")
T = TypeVar("T")


class _Job(NamedTuple):
    run: Callable[[], Any]
    future: concurrent.futures.Future[Any]


class _Call:
    """One call from a thread, which runs the user's callbacks while it waits for the end."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.over = False

    def run(self, job: Callable[[], Any]) -> Awaitable[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self.jobs.put(_Job(partial(copy_context().run, job), future))
        if self.over:
            self.close()
        return asyncio.wrap_future(future)

    def serve(self, replica: Replica) -> None:
        while True:
            try:
                job = self.jobs.get(timeout=1)
            except Empty:
                if replica.loop.is_closed():
                    replica.check()
                continue
            if job is None:
                return
            if job.future.set_running_or_notify_cancel():
                _perform(job)

    def close(self) -> None:
        self.over = True
        with suppress(Empty):
            while True:
                if (job := self.jobs.get_nowait()) and job.future.set_running_or_notify_cancel():
                    job.future.set_exception(InvalidState("The thread that made this call has left it."))


def _perform(job: _Job) -> None:
    try:
        job.future.set_result(job.run())
    except (KeyboardInterrupt, SystemExit):
        job.future.set_exception(asyncio.CancelledError())
        raise
    except StopIteration as error:  # no future can carry it
        job.future.set_exception(RuntimeError(repr(error)))
    except BaseException as error:
        job.future.set_exception(error)


def call(replica: Replica, start: Callable[[], Awaitable[T]]) -> T:
    """Run on the replica's loop with this thread's context, and bring back the blocks that it is now in."""
    if asyncio._get_running_loop() is replica.loop:
        raise InvalidState("The sync API would block its own event loop here. Use a plain `def` function.")
    waiting, blocks = _Call(), fences.ambient.get()

    async def run() -> T:
        nonlocal blocks
        callbacks.caller.set(waiting)
        try:
            return await start()
        finally:
            blocks = fences.ambient.get()

    if replica.loop.is_closed() or replica.is_inherited:
        replica.check()
    future = asyncio.run_coroutine_threadsafe(run(), replica.loop)
    future.add_done_callback(lambda _: waiting.jobs.put(None))
    try:
        waiting.serve(replica)
        return future.result()
    except concurrent.futures.CancelledError:
        replica.check()
        raise
    finally:
        if not future.done() and not replica.loop.is_closed():
            future.cancel()  # Ctrl-C
        waiting.close()
        fences.ambient.set(blocks)


def iterate(replica: Replica, items: AsyncGenerator[T, None]) -> Iterator[T]:
    end: Any = object()
    try:
        while (item := call(replica, lambda: anext(items, end))) is not end:
            yield item
    finally:
        if not replica.failure:
            with suppress(CoagentError, RuntimeError):  # after Ctrl-C it is still being cancelled
                call(replica, items.aclose)


class Handle:
    """A blocking twin of an async handle. Attributes and plain methods are the async one's own."""

    _twins: ClassVar[dict[type, type["Handle"]]] = {}

    def __init_subclass__(cls, of: type | None = None) -> None:
        if of:
            Handle._twins[of] = cls

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._replica: Replica = inner._replica

    def __getattr__(self, name: str) -> Any:
        return from_async(getattr(self._inner, name))

    def __repr__(self) -> str:
        return repr(self._inner)


class BlockHandle(Handle):
    def __enter__(self) -> Self:
        call(self._replica, self._inner.__aenter__)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        return bool(call(self._replica, lambda: self._inner.__aexit__(kind, error, traceback)))


def from_async(value: Any) -> Any:
    twin = Handle._twins.get(type(value))
    return twin(value) if twin else value


def to_async(value: object) -> None:
    """Turn a twin, in place, into the async handle that it stands for."""
    if isinstance(value, Handle):
        inner = value._inner
        value.__class__, value.__dict__ = type(inner), inner.__dict__


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def blocked(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return call(self._replica, lambda: method(self._inner, *args, **kwargs))

    return blocked


def giving(
    twin: Callable[[Any], T], method: Callable[Concatenate[Any, P], Any]
) -> Callable[Concatenate[Any, P], T]:
    """For a method, async or not, that gives another handle."""
    run: Any = blocking(method) if iscoroutinefunction(method) else plain(method)

    @wraps(method)
    def given(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return twin(run(self, *args, **kwargs))

    return given


def plain(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """For a method that never waits and is safe in any thread."""

    @wraps(method)
    def direct(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self._inner, *args, **kwargs)

    return direct


def iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def iterated(self: Handle, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return iterate(self._replica, method(self._inner, *args, **kwargs))

    return iterated
