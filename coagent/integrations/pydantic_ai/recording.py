"""The run that agents are recorded in, and the names of its steps.

A name says where in which agent's run the work belongs, and is counted only among its like. So work that
runs side by side finds its own results again, in whatever order it starts.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from typing import Any, TypeVar

from pydantic_ai.durable_exec import record_durable_unit, replay_scope
from pydantic_ai.exceptions import UserError

from coagent import InvalidValue, Run, sync
from coagent.integrations.pydantic_ai.roll import Roll

T = TypeVar("T")

LONGEST_NAME = 300

current: ContextVar["Recording | None"] = ContextVar("coagent.pydantic_ai", default=None)


async def _on(loop: asyncio.AbstractEventLoop, job: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is loop:
        return await job
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, loop))


class Recording:
    def __init__(self, run: Run, prefix: str = "") -> None:
        self.run, self._prefix = run, prefix
        self.roll = Roll(run, prefix)
        self.labels: dict[str | None, str] = {}  # by the id of an agent's run
        self.failures: dict[str, tuple[str, Any]] = {}  # of model requests, by label
        self._counts: Counter[str] = Counter()
        self._task = asyncio.current_task() if asyncio._get_running_loop() else None

    def is_main_line(self) -> bool:
        """Whether the caller is the block's own code, or `run_sync` in a block that is not async."""
        return asyncio.current_task() is self._task if self._task else len(asyncio.all_tasks()) == 1

    def name(self, stem: str) -> str:
        self._counts[stem] += 1
        name = f"{self._prefix}{stem}#{self._counts[stem]}"
        if len(name) > LONGEST_NAME:
            return f"{name[: LONGEST_NAME - 33]}~{sha256(name.encode()).hexdigest()[:32]}"
        return name

    async def call(self, job: Coroutine[Any, Any, T]) -> T:
        """For the run's own methods, which belong to the workspace's event loop."""
        return await _on(self.run._replica.loop, job)

    async def step(self, name: str, body: Callable[[], Awaitable[Any]]) -> Any:
        agents_loop, executed = asyncio.get_running_loop(), False

        async def inside() -> Any:
            # A later pass skips this step whole, so an agent within it must not count among those outside.
            outer = current.set(Recording(self.run, f"{name}/"))
            try:
                return await body()
            finally:
                current.reset(outer)

        async def work() -> Any:
            nonlocal executed
            executed = True
            return await _on(agents_loop, inside())

        try:
            return await self.call(self.run.step(name, work))
        finally:
            record_durable_unit(executed=executed)

    async def constant(self, name: str, value: Any) -> Any:
        """`value`, or what an earlier pass gave in its place."""

        async def give() -> Any:
            return value

        return await self.call(self.run.step(name, give))


def recording() -> Recording:
    if (found := current.get()) is None:
        raise UserError("This needs a run. Start the agent inside `with durable(run):`.")
    return found


@contextmanager
def durable(run: Run | sync.Run, name: str = "") -> Iterator[None]:
    """Inside, agents that have `CoagentDurability` record their work as steps of `run`.

    Give a `name` to each further block of one run.
    """
    if not isinstance(run, Run | sync.Run):
        raise InvalidValue(f"Expected the run of a `ws.run` or `claim.run` block, not {type(run).__name__}.")
    outer = current.set(Recording(run._inner if isinstance(run, sync.Run) else run, name and f"{name}/"))
    try:
        with replay_scope():
            yield
    finally:
        current.reset(outer)
