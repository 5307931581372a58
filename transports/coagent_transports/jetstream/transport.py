"""The transport protocol over one workspace's streams."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import Self

from ..address import Server
from ..bell import Bell
from ..checks import MAX_ENTRY, check_blob_name, check_size, closed_error
from ..options import NatsOptions
from ..protocol import Entry, Replaced
from . import api
from .blobs import Blobs
from .connection import Connection
from .follower import Follower
from .names import Names
from .streams import Extent, Log, open_log

APPEND_SECONDS = 3.0


class NatsTransport:
    def __init__(self, log: Log, max_payload: int) -> None:
        self._log = log
        self._connection = log.connection
        self._followers: set[Bell] = set()
        self._closed = False
        self.history = log.history
        self.max_entry = min(MAX_ENTRY, max_payload * 15 // 16)  # the server counts its own headers too
        self._blobs = Blobs(log, self.max_entry)

    @classmethod
    async def open(cls, servers: tuple[Server, ...], workspace: bytes, options: NatsOptions) -> Self:
        connection = await Connection.share(servers, options)
        try:
            max_payload = connection.wire().max_payload
            return cls(await open_log(connection, Names(workspace), options.replicas), max_payload)
        except BaseException:
            await connection.release()
            raise

    def _check_open(self) -> None:
        if self._closed:
            raise closed_error()

    async def append(self, data: bytes) -> None:
        self._check_open()
        check_size(data, self.max_entry)
        # No Nats-Msg-Id: a 2.10 cluster calls a message a duplicate even if it never stored the first.
        await api.exchange(self._connection, self._log.subject, data, APPEND_SECONDS)

    async def follow(self, position: int = 0, timestamp: int = 0) -> AsyncGenerator[Sequence[Entry], None]:
        follower = Follower(self._log, position, timestamp, self._check_open)
        self._followers.add(follower.bell)
        self._connection.bells.add(follower.bell)
        try:
            async with contextlib.aclosing(follower.run()) as batches:
                async for entries in batches:
                    yield entries
        finally:
            self._followers.discard(follower.bell)
            self._connection.bells.discard(follower.bell)

    async def newest(self) -> int | None:
        self._check_open()
        return (await self._extent()).last if self._log.lone else None

    async def _extent(self) -> Extent:
        try:
            return await self._log.extent()
        except api.NotFound:
            if self._log.lone:
                raise Replaced("the workspace's log was deleted") from None
            raise

    async def trim(self, before: int) -> None:
        self._check_open()
        before = min(before, (await self._extent()).last)  # past the end, a purge makes positions jump
        if before >= 2:  # below that, a purge wipes the stream
            await api.call(self._connection, f"STREAM.PURGE.{self._log.names.log}", {"seq": before})

    async def put_blob(self, name: str, data: bytes) -> None:
        self._check_open()
        check_blob_name(name)
        await self._blobs.put(name, data)

    async def get_blob(self, name: str) -> bytes:
        self._check_open()
        return await self._blobs.get(name)

    async def list_blobs(self, prefix: str = "") -> list[str]:
        self._check_open()
        return await self._blobs.list(prefix)

    async def delete_blob(self, name: str) -> None:
        self._check_open()
        await self._blobs.delete(name)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            for bell in self._followers:
                bell.ring()
            await self._connection.release()
