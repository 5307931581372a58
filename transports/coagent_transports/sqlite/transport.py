"""The transport protocol over one workspace of a SQLite file."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from sqlite3 import Connection
from typing import Self

from ..checks import MAX_ENTRY, check_blob_name, check_size, is_blob_name
from ..protocol import BlobMissing, Entry, Interrupted, Unreachable
from . import file
from .database import Database
from .tables import Tables

PART_BYTES = 2**20  # a blob is written in parts, so that appends get their turn in between
QUICK_SECONDS = 0.002
QUICK_BYTES = 2**17
SLOW_COMMITS_ON_LOOP = 3  # one slow commit is a checkpoint or a busy machine; several are a slow disk


class SqliteTransport:
    max_entry = MAX_ENTRY

    def __init__(self, database: Database, tables: Tables) -> None:
        self._database = database
        self._tables = tables
        self._slow_commits = SLOW_COMMITS_ON_LOOP  # until the disk has shown that it is quick
        self.history = tables.history

    @classmethod
    async def open(cls, path: str, workspace: bytes) -> Self:
        database = Database(path)
        try:
            await database.open()
            tables = await database.write(partial(Tables, workspace=workspace))
            database.nudges.start(tables.id)
        except BaseException:
            await database.close()
            raise
        return cls(database, tables)

    async def append(self, data: bytes) -> None:
        check_size(data, self.max_entry)

        def commit(db: Connection) -> None:
            started = time.monotonic()
            self._tables.append(db, data)
            self._slow_commits = 0 if time.monotonic() - started < QUICK_SECONDS else self._slow_commits + 1

        quick = self._slow_commits < SLOW_COMMITS_ON_LOOP and len(data) <= QUICK_BYTES
        await self._database.write(commit, quick=quick)
        await asyncio.sleep(0)  # a write on the loop may not have let any other task run

    async def follow(self, position: int = 0, timestamp: int = 0) -> AsyncGenerator[Sequence[Entry], None]:
        nudges = self._database.nudges
        while True:
            seen = nudges.rings
            try:
                read = partial(self._tables.read, position=position, timestamp=timestamp)
                entries, more = await self._database.read(read)
            except (Unreachable, Interrupted):
                if self._database.closed:
                    raise
                entries, more = [], False
            if entries:
                position, timestamp, _ = entries[-1]
                yield entries
            nudges.listen()
            await (asyncio.sleep(0) if more else nudges.wait(seen))

    async def newest(self) -> int:
        return await self._database.read(self._tables.newest)

    async def trim(self, before: int) -> None:
        await self._database.write(partial(self._tables.trim, before=before))
        await self._database.write(file.scrub)

    async def put_blob(self, name: str, data: bytes) -> None:
        check_blob_name(name)
        starts = range(0, len(data) or 1, PART_BYTES)
        for part, start in enumerate(starts):
            piece = memoryview(data)[start : start + PART_BYTES]
            await self._database.write(
                partial(self._tables.put_part, name=name, part=part, parts=len(starts), data=piece)
            )

    async def get_blob(self, name: str) -> bytes:
        pieces: list[bytes] = []
        while is_blob_name(name):
            row = await self._database.read(partial(self._tables.get_part, name=name, part=len(pieces)))
            if row is None:
                break
            parts, piece = row
            pieces.append(piece)
            if len(pieces) == parts:
                return b"".join(pieces)
            await asyncio.sleep(0)
        raise BlobMissing(f"there is no whole blob {name!r}")

    async def list_blobs(self, prefix: str = "") -> list[str]:
        return await self._database.read(partial(self._tables.list_blobs, prefix=prefix))

    async def delete_blob(self, name: str) -> None:
        while await self._database.write(partial(self._tables.delete_parts, name=name)):
            pass
        await self._database.write(file.scrub)

    async def close(self) -> None:
        await self._database.close()
