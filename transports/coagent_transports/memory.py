"""A store inside this process, shared by all its threads and event loops."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import AsyncGenerator, Sequence

from .bell import Bell
from .checks import MAX_ENTRY, check_blob_name, check_continues, check_size, closed_error
from .protocol import BlobMissing, Entry

ENTRIES_PER_READ = 256


class _Workspace:
    def __init__(self) -> None:
        self.history = os.urandom(16).hex()
        self.lock = threading.Lock()
        self.trimmed = 0
        self.entries: list[Entry] = []
        self.blobs: dict[str, bytes] = {}
        self.followers: dict[Bell, asyncio.AbstractEventLoop] = {}


_workspaces: dict[tuple[str, bytes], _Workspace] = {}


class MemoryTransport:
    max_entry = MAX_ENTRY

    def __init__(self, url: str, workspace: bytes) -> None:
        self._store = _workspaces.setdefault((url, workspace), _Workspace())
        self._bell = Bell()
        self._closed = False
        self.history = self._store.history

    def _lock(self) -> threading.Lock:
        if self._closed:
            raise closed_error()
        return self._store.lock

    async def append(self, data: bytes) -> None:
        check_size(data, self.max_entry)
        store, here = self._store, asyncio.get_running_loop()
        with self._lock():
            store.entries.append(Entry(store.trimmed + len(store.entries) + 1, time.time_ns(), data))
            followers = list(store.followers.items())
        for bell, loop in followers:
            if loop is here:
                bell.ring()
            else:
                with contextlib.suppress(RuntimeError):  # its loop ended without closing the transport
                    loop.call_soon_threadsafe(bell.ring)
        await asyncio.sleep(0)

    async def follow(self, position: int = 0, timestamp: int = 0) -> AsyncGenerator[Sequence[Entry], None]:
        store = self._store
        with self._lock():
            store.followers[self._bell] = asyncio.get_running_loop()
        while True:
            seen = self._bell.rings
            with self._lock():
                start = max(0, position - store.trimmed - 1)
                entries = store.entries[start : start + ENTRIES_PER_READ]
            more = len(entries) == ENTRIES_PER_READ
            check_continues(position, timestamp, entries[0][:2] if entries else None)
            if entries and entries[0].position == position:
                del entries[0]
            if entries:
                position, timestamp, _ = entries[-1]
                yield entries
            await (asyncio.sleep(0) if more else self._bell.wait(seen))

    async def newest(self) -> int:
        with self._lock():
            return self._store.trimmed + len(self._store.entries)

    async def trim(self, before: int) -> None:
        store = self._store
        with self._lock():
            count = max(0, min(before - store.trimmed, len(store.entries)) - 1)
            del store.entries[:count]
            store.trimmed += count

    async def put_blob(self, name: str, data: bytes) -> None:
        check_blob_name(name)
        with self._lock():
            self._store.blobs[name] = data

    async def get_blob(self, name: str) -> bytes:
        with self._lock():
            if name not in self._store.blobs:
                raise BlobMissing(f"there is no blob {name!r}")
            return self._store.blobs[name]

    async def list_blobs(self, prefix: str = "") -> list[str]:
        with self._lock():
            return sorted(name for name in self._store.blobs if name.startswith(prefix))

    async def delete_blob(self, name: str) -> None:
        with self._lock():
            self._store.blobs.pop(name, None)

    async def close(self) -> None:
        self._closed = True
        with self._store.lock:
            self._store.followers.pop(self._bell, None)
        self._bell.ring()
