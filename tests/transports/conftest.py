import asyncio
import contextlib

import nats
import pytest

from coagent_transports import Interrupted, NatsOptions, Unreachable, open_transport
from coagent_transports.local import LocalServer


@pytest.fixture
async def connect(workspace):
    """Opens transports, and closes them when the test ends."""
    async with contextlib.AsyncExitStack() as stack:

        async def connect(url, name=workspace, **options):
            transport = await open_transport(str(url), name, options=NatsOptions(**options))
            stack.push_async_callback(transport.close)
            return transport

        yield connect


@pytest.fixture
def own_server(nats_binary, tmp_path):
    with LocalServer(tmp_path / "server") as server:
        yield server


@pytest.fixture
async def operator(nats_server):
    """A plain JetStream client, for what an operator might do to our streams."""
    async with await nats.connect(nats_server.url) as client:
        yield client.jetstream()


@pytest.fixture
def persist():
    """Repeats a call until the store takes it."""

    async def persist(call, *arguments):
        async with asyncio.timeout(90):
            while True:
                with contextlib.suppress(Unreachable, Interrupted):
                    return await call(*arguments)
                await asyncio.sleep(0.02)

    return persist
