"""A real transport behind a wire that a test can cut, hold or watch.

wire = Wire(url, workspace)
async with coagent.connect(wire, timeout=1) as ws:
    with wire.cut():
        ...
"""

import asyncio
from contextlib import aclosing, asynccontextmanager, contextmanager

from coagent.machine import wire as framing
from coagent_transports import Unreachable, open_transport
from tests.support.waiting import eventually


class Wire:
    """An opener. Its switches apply to every transport that it opens, the keeper thread's too."""

    def __init__(self, url, workspace="default"):
        self._url, self._workspace = str(url), workspace
        self.connected = True  # else every call is unreachable, and no entry arrives
        self.hearing = True  # else appends are stored, but no entry arrives
        self.losing = False  # appends seem to work, and are never stored
        self.held = None  # a list while appends are kept back
        self.sent = []  # every append that was made while connected
        self.before_append = self.after_append = lambda data: None

    async def __call__(self):
        self.check()
        return WiredTransport(self, await open_transport(self._url, self._workspace))

    def check(self):
        if not self.connected:
            raise Unreachable("the wire is cut")

    def cut(self):
        return self._switched("connected", False)

    def deaf(self):
        return self._switched("hearing", False)

    def lossy(self):
        return self._switched("losing", True)

    @asynccontextmanager
    async def holding(self):
        """Keep appends back in the list that this yields, and store them at the end of the block."""
        with self._switched("held", []):
            held = self.held
            yield held
        transport = await open_transport(self._url, self._workspace)
        try:
            for data in held:
                await transport.append(data)
        finally:
            await transport.close()

    def batches(self):
        """The commands of each batch that was sent, resends left out."""
        return [commands for data in dict.fromkeys(self.sent) if (commands := commands_in(data))]

    @contextmanager
    def _switched(self, switch, value):
        before = getattr(self, switch)
        setattr(self, switch, value)
        try:
            yield
        finally:
            setattr(self, switch, before)


def commands_in(data):
    message = framing.decode_message(framing.unframe(data))
    if not isinstance(message, framing.Batch) or message.more or message.part:
        return []
    return [call.command for call in framing.decode_calls(message.body)]


class WiredTransport:
    def __init__(self, wire, real):
        self._wire, self._real = wire, real
        self.history, self.max_entry, self.close = real.history, real.max_entry, real.close

    def __getattr__(self, name):
        async def call(*arguments, **options):
            self._wire.check()
            return await getattr(self._real, name)(*arguments, **options)

        return call

    async def append(self, data):
        wire = self._wire
        wire.check()
        wire.before_append(data)
        wire.sent.append(data)
        if wire.held is not None:
            wire.held.append(data)
        elif not wire.losing:
            await self._real.append(data)
            wire.after_append(data)
        await asyncio.sleep(0)

    async def follow(self, position=0, timestamp=0):
        wire = self._wire
        async with aclosing(self._real.follow(position, timestamp)) as runs:
            async for entries in runs:
                await eventually(lambda: wire.connected and wire.hearing)
                yield entries
