"""Virtual time. Each simulated process is an event loop of its own, and all of them share one thread.

So a pause is a loop that gets no turns, and a crash is one that never gets another: no `finally` runs.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from typing import Any, NoReturn

TURN_SECONDS = 1e-5  # so that time passes even for code that only ever yields


class OutOfTurns(Exception):
    """Something spins."""


class Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self.runnable: deque[VirtualLoop] = deque()
        self.timers: list[tuple[float, int, VirtualLoop, asyncio.TimerHandle]] = []
        self.order = count()

    def run(self, is_done: Callable[[], bool], turns: int) -> None:
        """Until `is_done()`, or until nothing is left to happen."""
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        runnable, timers = self.runnable, self.timers
        try:
            while not is_done() and (runnable or timers):
                if (turns := turns - 1) < 0:
                    raise OutOfTurns
                while timers and (timers[0][0] <= self.now or not runnable):
                    due, _, loop, timer = heappop(timers)
                    if not timer.cancelled():
                        self.now = max(self.now, due)
                        loop.push(timer)
                if runnable:
                    self.now += TURN_SECONDS
                    runnable.popleft().take_turn()
        finally:
            asyncio._set_running_loop(outer)
            sys.set_asyncgen_hooks(*hooks)


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, scheduler: Scheduler, clock_offset: float = 0.0) -> None:
        super().__init__()
        self.set_debug(False)
        self._scheduler, self._offset = scheduler, clock_offset
        self._handles: deque[asyncio.Handle] = deque()
        self._queued = self.frozen = False
        self._hooks = self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook  # type: ignore[attr-defined]

    def freeze(self) -> None:
        self.frozen = True

    def thaw(self) -> None:
        self.frozen = False
        self._ask_for_turn()

    def push(self, handle: asyncio.Handle) -> None:
        self._handles.append(handle)
        self._ask_for_turn()

    def _ask_for_turn(self) -> None:
        if self._handles and not (self._queued or self.frozen):
            self._queued = True
            self._scheduler.runnable.append(self)

    def take_turn(self) -> None:
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(*self._hooks)
        for _ in range(len(self._handles)):
            if self.frozen:
                break
            handle = self._handles.popleft()
            if not handle.cancelled():
                handle._run()
        self._queued = False
        self._ask_for_turn()

    def time(self) -> float:
        return self._scheduler.now + self._offset

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        self.push(handle)
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer, scheduler = asyncio.TimerHandle(when, callback, args, self, context), self._scheduler
        heappush(scheduler.timers, (when - self._offset, next(scheduler.order), self, timer))
        return timer

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        """At once and in this thread: virtual time would race past a real one."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _no_real_io(self, *args: Any, **options: Any) -> NoReturn:
        raise RuntimeError("A simulation has no real network or subprocesses. Give the agent a stand-in.")

    getaddrinfo = create_connection = create_server = sock_connect = _no_real_io
    add_reader = add_writer = _no_real_io  # type: ignore[assignment]
    create_unix_connection = subprocess_exec = subprocess_shell = _no_real_io
