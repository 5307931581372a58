"""Blobs: naming, checksums, and reading the values that have left memory."""

import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from random import Random
from typing import TypeVar
from weakref import WeakValueDictionary
from zlib import crc32

from msgspec.msgpack import decode

from coagent import limits
from coagent.errors import Damaged
from coagent.machine.bulk import Blob, Packed
from coagent.replica.carrying import Large
from coagent.replica.faults import explain, persist
from coagent_transports.protocol import BlobMissing, Transport, TransportError

T = TypeVar("T")
CACHE_BYTES = 32 * limits.MIB
NAME = re.compile(r"(value|pack|snapshot-\d{6}-(?P<position>\d{16}))-(?P<epoch>\d+)-[0-9a-f]{20}")


class Gone(Exception):
    """The blob is not in the store. Compaction may have moved its values since we last looked."""

    def __init__(self, name: str) -> None:
        self.name = name


def epoch_of(name: str) -> int | None:
    """None for a blob that is not ours."""
    return int(match["epoch"]) if (match := NAME.fullmatch(name)) else None


def is_intact(blob: Blob, data: bytes) -> bool:
    return len(data) == blob.size and crc32(data) == blob.checksum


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

    async def _persist(self, call: Callable[[], Awaitable[T]], name: str) -> T:
        try:
            return await persist(call, self._timeout)
        except BlobMissing:
            raise Gone(name) from None
        except TransportError as error:
            raise explain(error) from None

    async def put_named(self, name: str, data: bytes) -> None:
        await self._persist(lambda: self._transport.put_blob(name, data), name)

    async def get_named(self, name: str) -> bytes:
        return await self._persist(lambda: self._transport.get_blob(name), name)

    async def names(self, prefix: str) -> list[str]:
        return await self._persist(lambda: self._transport.list_blobs(prefix), prefix)

    async def get(self, blob: Blob) -> bytes:
        data = await self.get_named(blob.name)
        if not is_intact(blob, data):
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
