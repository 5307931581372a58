"""One life of one agent."""

import asyncio
from typing import Any

from coagent import Unavailable
from coagent.replica.lifetime import CLOSED
from coagent.replica.replica import Replica
from coagent_simulations.history import Journal
from coagent_simulations.probe import record_stray
from coagent_simulations.virtual.scheduler import Scheduler, VirtualLoop

_LIBRARIES = (
    "asyncio.",
    "contextlib",
    "coagent.",
    "coagent_simulations.virtual.",
    "coagent_simulations.own_agents",
    "coagent_simulations.probe",
)


class Process(VirtualLoop):
    def __init__(self, scheduler: Scheduler, agent: str, journal: Journal, clock_offset: float) -> None:
        super().__init__(scheduler, clock_offset)
        self.agent, self.journal = agent, journal
        self.alive = True
        self.replicas: list[Replica] = []
        self.main: asyncio.Task[None] | None = None
        # In order, and kept alive: collecting a crashed process's task would run its `finally` blocks.
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.set_exception_handler(lambda _, context: record_stray(journal, context))

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def die(self) -> None:
        """As by kill -9: the system frees its file locks, and nothing else happens."""
        self.alive = False
        self.freeze()
        for replica in self.replicas:
            replica.outbox.close()

    def unwind(self) -> None:
        """After the verdict, so that no coroutine is left for the garbage collector to close."""
        self.thaw()
        for replica in self.replicas:
            replica.stop(Unavailable(CLOSED))
        for task in list(self.tasks):
            task.cancel()

    def whereabouts(self) -> str:
        """The agent's own calls in which it waits, each with the library call that it made."""
        names, in_library = [], True
        waiting: Any = self.main and self.main.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            code, called_by_agent = frame.f_code, not in_library
            in_library = frame.f_globals.get("__name__", "").startswith(_LIBRARIES)
            if not in_library:
                names.append(f"{code.co_qualname} ({code.co_filename}:{frame.f_lineno})")
            elif called_by_agent:
                names.append(code.co_qualname)
            waiting = waiting.cr_await
        return " > ".join(names) or "connecting or closing"
