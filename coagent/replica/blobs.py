"""Blobs: naming, checksums, and reading the values that have left memory."""

from collections import OrderedDict
from collections.abc import Iterable
from random import Random
from typing import cast
from zlib import crc32

from msgspec.msgpack import decode

from coagent import limits, values
from coagent.errors import Damaged
from coagent.machine.bulk import Blob, Packed, Value
from coagent.replica.faults import explain, persist
from coagent_transports.protocol import BlobMissing, Transport, TransportError

INLINE_BYTES = 64 * 1024
CACHE_BYTES = 32 * limits.MIB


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


def epoch_of(name: str) -> int | None:
    """None for a blob that is not ours."""
    parts = name.split("-")
    return int(parts[-2]) if len(parts) > 2 and parts[-2].isdigit() else None


class Blobs:
    def __init__(self, transport: Transport, random: Random, timeout: float) -> None:
        self._transport, self._random, self._timeout = transport, random, timeout
        self._packs: OrderedDict[Blob, list[bytes]] = OrderedDict()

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
                found.append(await self.get(place))
        return found
