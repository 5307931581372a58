"""Blobs as parts in a stream that keeps one message for each subject.

A part's subject ends in its offset, and its data begins with the blob's size. So a repeated put replaces
parts with their equals, and a reader can tell a whole blob from one that was cut short.
"""

import asyncio
import base64
import contextlib
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from ..checks import is_blob_name
from ..protocol import BlobMissing, Interrupted
from . import api
from .connection import NoResponder
from .streams import Log
from .wire import status

T = TypeVar("T")

SIZE_BYTES = 8
PART_BYTES = 2**19
PARTS_IN_FLIGHT = 4
PART_SECONDS = 15.0


async def _together(calls: Iterable[Awaitable[T]]) -> list[T]:
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Blobs:
    def __init__(self, log: Log, max_message: int) -> None:
        self._connection = log.connection
        self._lone = log.lone
        self._stream = log.names.blobs
        self._root = log.names.blob_subjects
        self._part_bytes = min(PART_BYTES, max_message - SIZE_BYTES)

    def _subject(self, name: str, offset: int | str) -> str:
        # The first word is a token of its own, so that the server can list by it.
        return f"{self._root}._{name.partition('-')[0]}.{name}.{offset}"

    async def put(self, name: str, data: bytes) -> None:
        async def put_part(offset: int) -> None:
            part = len(data).to_bytes(SIZE_BYTES) + data[offset : offset + self._part_bytes]
            await api.exchange(self._connection, self._subject(name, offset).encode(), part, PART_SECONDS)

        offsets = range(0, len(data) or 1, self._part_bytes)
        for start in range(0, len(offsets), PARTS_IN_FLIGHT):
            await _together(map(put_part, offsets[start : start + PARTS_IN_FLIGHT]))

    async def get(self, name: str) -> bytes:
        first = await self._get_part(name, 0) if is_blob_name(name) else None
        if first is None:
            raise BlobMissing(f"there is no blob {name!r}")
        size = int.from_bytes(first[:SIZE_BYTES])
        pieces = [memoryview(first)[SIZE_BYTES:]]
        held = len(pieces[0])
        while held < size:
            offsets = range(held, size, len(pieces[-1]) or size)[:PARTS_IN_FLIGHT]
            parts = await _together(self._get_part(name, offset) for offset in offsets)
            for offset, part in zip(offsets, parts, strict=True):
                if offset == held:  # always, unless it was put twice with parts of two sizes
                    if part is None or len(part) <= SIZE_BYTES:
                        raise BlobMissing(f"the blob {name!r} is not whole")
                    pieces.append(memoryview(part)[SIZE_BYTES:])
                    held += len(pieces[-1])
        return b"".join(pieces)

    async def _get_part(self, name: str, offset: int) -> bytes | None:
        subject = self._subject(name, offset)
        # A direct get is quick, but any replica may answer it, so only what it finds is believed.
        with contextlib.suppress(NoResponder, Interrupted):
            direct = f"$JS.API.DIRECT.GET.{self._stream}.{subject}".encode()
            reply = await self._connection.request(direct, seconds=2)
            if not status(reply.headers):
                return reply.data
        if not self._lone:
            await api.barrier(self._connection, self._stream)
        try:
            action = f"STREAM.MSG.GET.{self._stream}"
            found = await api.call(self._connection, action, {"last_by_subj": subject}, PART_SECONDS)
        except api.NotFound:
            return None
        return base64.b64decode(found["message"]["data"])

    async def list(self, prefix: str) -> list[str]:
        if prefix and not is_blob_name(prefix):
            return []
        word, dash, _ = prefix.partition("-")
        subjects = f"{self._root}.{f'_{word}' if dash else '*'}.*.*"
        names: set[str] = set()
        offset = 0
        while True:
            query = {"subjects_filter": subjects, "offset": offset}
            info = await api.call(self._connection, f"STREAM.INFO.{self._stream}", query)
            page = info["state"].get("subjects") or {}
            names.update(subject.split(".")[-2] for subject in page)
            offset += len(page)
            if not page or offset >= info.get("total", 0):
                return sorted(name for name in names if name.startswith(prefix))

    async def delete(self, name: str) -> None:
        if is_blob_name(name):
            action = f"STREAM.PURGE.{self._stream}"
            await api.call(self._connection, action, {"filter": self._subject(name, "*")}, PART_SECONDS)
