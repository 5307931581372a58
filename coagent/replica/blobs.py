"""Blobs: naming, checksums, and reading the values that have left memory."""

import re
from collections import OrderedDict
from collections.abc import Iterable
from random import Random
from typing import cast
from weakref import WeakValueDictionary
from zlib import crc32

from msgspec.msgpack import decode

from coagent import limits, values
from coagent.errors import Damaged, LimitExceeded
from coagent.machine.bulk import Blob, Packed, Value
from coagent.replica.faults import explain, persist
from coagent_transports.protocol import BlobMissing, Transport, TransportError

INLINE_BYTES = 64 * 1024
CACHE_BYTES = 32 * limits.MIB
NAME = re.compile(r"(value|pack|snapshot-\d{6}-(?P<position>\d{16}))-(?P<epoch>\d+)-[0-9a-f]{20}")


class Large:
    """Stands in a command for a value, until the replica has put that in a blob."""

    def __init__(self, data: bytes) -> None:
        self.data = data


class Gone(Exception):
    """The blob is not in the store. Compaction may have moved its values since we last looked."""

    def __init__(self, name: str) -> None:
        self.name = name


def carry(data: bytes) -> Value:
    return data if len(data) <= INLINE_BYTES else cast(Blob, Large(data))


def carry_value(value: object) -> Value:
    return carry(values.encode(value))


class Tally:
    """Counts the parts of one write as they are made, so that too much is refused before it fills memory."""

    def __init__(self) -> None:
        self._inline = self._large = 0

    def count(self, value: Value, besides: int = 0) -> Value:
        if isinstance(value, Large):
            self._large += len(value.data)
        self._inline += besides + (len(value) if isinstance(value, bytes) else 0)
        if self._inline > limits.WRITE_BYTES or self._large > limits.QUEUE_BYTES:
            raise too_large_a_write()
        return value


def too_large_a_write() -> LimitExceeded:
    return LimitExceeded(
        f"One write holds at most {limits.WRITE_BYTES // limits.MIB} MiB, besides "
        f"{limits.QUEUE_BYTES // limits.MIB} MiB of values over {INLINE_BYTES // 1024} KiB. Split it."
    )


def epoch_of(name: str) -> int | None:
    """None for a blob that is not ours."""
    return int(match["epoch"]) if (match := NAME.fullmatch(name)) else None


class Blobs:
    def __init__(self, transport: Transport, random: Random, timeout: float) -> None:
        self._transport, self._random, self._timeout = transport, random, timeout
        self._at_hand: WeakValueDictionary[Blob, Large] = WeakValueDictionary()  # their writers have them
        self._packs: OrderedDict[Blob, list[bytes]] = OrderedDict()

    async def put_value(self, epoch: int, value: Large) -> Blob:
        blob = await self.put("value", epoch, value.data)
        self._at_hand[blob] = value
        return blob

    async def put(self, stem: str, epoch: int, data: bytes) -> Blob:
        blob = Blob(f"{stem}-{epoch}-{self._random.getrandbits(80):020x}", len(data), crc32(data))
        await self.put_named(blob.name, data)
        return blob

    async def put_named(self, name: str, data: bytes) -> None:
        try:
            await persist(lambda: self._transport.put_blob(name, data), self._timeout)
        except TransportError as error:
            raise explain(error) from None

    async def get_named(self, name: str) -> bytes:
        try:
            return await persist(lambda: self._transport.get_blob(name), self._timeout)
        except BlobMissing:
            raise Gone(name) from None
        except TransportError as error:
            raise explain(error) from None

    async def names(self, prefix: str) -> list[str]:
        try:
            return await persist(lambda: self._transport.list_blobs(prefix), self._timeout)
        except TransportError as error:
            raise explain(error) from None

    async def get(self, blob: Blob) -> bytes:
        data = await self.get_named(blob.name)
        if len(data) != blob.size or crc32(data) != blob.checksum:
            raise Damaged("fails its checksum", blob=blob.name)
        return data

    async def unpack(self, pack: Blob) -> list[bytes]:
        slots = self._packs.get(pack)
        if slots is None:
            slots = self._packs[pack] = decode(await self.get(pack), type=list[bytes])
            while sum(kept.size for kept in self._packs) > CACHE_BYTES:
                self._packs.popitem(last=False)
        elif pack in self._packs:
            self._packs.move_to_end(pack)
        return slots

    async def resolve(self, places: Iterable[bytes | Blob | Packed]) -> list[bytes]:
        found = []
        for place in places:
            if isinstance(place, bytes):
                found.append(place)
            elif isinstance(place, Packed):
                found.append((await self.unpack(place.pack))[place.slot])
            else:
                value = self._at_hand.get(place)
                found.append(value.data if value else await self.get(place))
        return found
