"""Runs a module-level async function in a real process.

async def holder(parent, url):
    async with coagent.connect(url) as ws, ws.lease("a") as lease:
        parent.report(lease.token)
        await parent.receive()

with Child(holder, url) as child:
    token = await child.receive()
    await child.kill()
"""

import asyncio
import multiprocessing
import os
import signal
import traceback
from contextlib import ExitStack, contextmanager, suppress

import anyio

from tests.support.waiting import PATIENCE

# Forking from a clean server that has done the imports makes a process cost milliseconds.
forkserver = multiprocessing.get_context("forkserver")
forkserver.set_forkserver_preload(
    ["pytest", "coagent", "coagent_transports.sqlite.transport", "coagent_transports.jetstream.transport"]
)


async def receive(pipe):
    if not pipe.poll():
        await anyio.wait_readable(pipe.fileno())
    return pipe.recv()


class Parent:
    """The child's end. Values go through pickle."""

    def __init__(self, pipe):
        self._pipe = pipe

    def report(self, value=None):
        self._pipe.send(("report", value))

    async def receive(self):
        return await receive(self._pipe)

    async def ready(self):
        """Wait for `Children.start_together`."""
        self.report()
        await self.receive()

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


def run_child(pipe, environment, function, arguments, options):
    os.environ.clear()
    os.environ.update(environment)
    try:
        pipe.send(("result", asyncio.run(function(Parent(pipe), *arguments, **options))))
    except BaseException:
        pipe.send(("error", traceback.format_exc()))


class Child:
    """Runs `function(parent, *arguments, **options)`. Leaving the `with` block kills what is left of it."""

    def __init__(self, function, *arguments, **options):
        self._pipe, theirs = forkserver.Pipe()
        self._process = forkserver.Process(
            target=run_child, args=(theirs, dict(os.environ), function, arguments, options), daemon=True
        )
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def send(self, value=None):
        self._pipe.send(value)

    async def receive(self):
        """Its next report."""
        return await self._expect("report")

    async def result(self):
        """What the function returned. Its exception fails the test, with the traceback."""
        return await self._expect("result")

    async def reports(self):
        """All the reports still to come, once it has ended or been killed."""
        reports = []
        while (message := await self._next())[0] == "report":
            reports.append(message[1])
        return reports

    async def exit_code(self):
        """Waits for its end. Negative for a signal."""
        if self._process.is_alive():
            async with asyncio.timeout(PATIENCE):
                await anyio.wait_readable(self._process.sentinel)
        self._process.join()
        return self._process.exitcode

    async def kill(self):
        self._process.kill()
        await self.exit_code()

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)

    def pause(self):
        os.kill(self.pid, signal.SIGSTOP)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    async def _next(self):
        kind, value = "death", None
        with suppress(EOFError, ConnectionResetError):
            async with asyncio.timeout(PATIENCE):
                kind, value = await receive(self._pipe)
        if kind == "error":
            raise AssertionError(f"The child process raised:\n{value}")
        return kind, value

    async def _expect(self, expected):
        kind, value = await self._next()
        if kind != expected:
            raise AssertionError(f"Expected the child's {expected}, but got its {kind}: {value!r}")
        return value


class Children(list):
    async def start_together(self):
        """Wait until all are in `parent.ready()`, then let them go."""
        await self.receive()
        self.send()

    def send(self, value=None):
        for child in self:
            child.send(value)

    async def receive(self):
        return [await child.receive() for child in self]

    async def results(self):
        return [await child.result() for child in self]


@contextmanager
def children(count, function, *arguments, **options):
    """Each runs `function(parent, index, *arguments, **options)`."""
    with ExitStack() as stack:
        yield Children(
            stack.enter_context(Child(function, index, *arguments, **options)) for index in range(count)
        )
