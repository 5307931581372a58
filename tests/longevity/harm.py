"""Ways to damage a store, and to see what is left."""

from contextlib import aclosing
from zlib import crc32

import coagent
from coagent.machine import wire as framing
from tests.longevity.stores import contents, fill, flipped, store
from tests.support import Wire


class Rotten(Wire):
    """The entries at `positions` are read with one bit wrong."""

    positions = ()

    async def __call__(self):
        transport = await super().__call__()
        follow = transport.follow

        async def follow_rotten(*start):
            async with aclosing(follow(*start)) as runs:
                async for entries in runs:
                    yield [
                        e._replace(data=flipped(e.data)) if e.position in self.positions else e
                        for e in entries
                    ]

        transport.follow = follow_rotten
        return transport


def framed(body):
    return framing.MARK + crc32(body).to_bytes(4) + body


async def append(url, workspace, *entries):
    async with store(url, workspace) as transport:
        for entry in entries:
            await transport.append(entry)


async def rewrite(url, workspace, name, change=flipped):
    async with store(url, workspace) as transport:
        data = change(await transport.get_blob(name))
        await transport.delete_blob(name)
        if data is not None:
            await transport.put_blob(name, data)


async def read_all(*address):
    async with coagent.connect(*address) as ws:
        return await contents(ws)


async def filled(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await fill(ws)
        await ws.compact()
        return await contents(ws)


def position(ws):
    return ws._replica.state.position
