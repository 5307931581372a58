"""Values that are rarely read, kept so that they can leave every replica's memory.

A row holds a number in place of such a value. Values fill a segment in log order. Compaction uploads
each full segment as one blob, a pack, and from then on the state keeps only the pack's name.
"""

from collections.abc import Iterator

from msgspec import Struct, field

TINY = 16  # no larger than the number that would stand for it
SEGMENT_BYTES = 1024 * 1024
SEGMENT_SLOTS = 65_536


class Blob(Struct, frozen=True, array_like=True, gc=False):
    name: str
    size: int
    checksum: int


class Packed(Struct, frozen=True, gc=False):
    """Where a value went at compaction."""

    pack: Blob
    slot: int


Value = bytes | Blob  # as a command carries it
Held = bytes | int  # as a row holds it


class Segment(Struct, array_like=True, gc=False):
    values: list[bytes] = field(default_factory=list)  # empty once packed
    size: int = 0
    live: int = 0
    dead: list[int] = field(default_factory=list)
    pack: Blob | None = None
    erased: int = 0  # how many of the dead slots are blank in the pack


class Bulk(Struct, array_like=True):
    segments: dict[int, Segment] = field(default_factory=dict)
    filling: int = 1
    blobs: dict[int, Blob] = field(default_factory=dict)  # under negative numbers
    last_blob: int = 0
    shares: dict[int, int] = field(default_factory=dict)

    def keep(self, value: Value) -> Held:
        return value if isinstance(value, bytes) and len(value) <= TINY else self.number(value)

    def number(self, value: Value) -> int:
        if isinstance(value, Blob):
            self.last_blob -= 1
            self.blobs[self.last_blob] = value
            return self.last_blob
        segment = self.segments.get(self.filling)
        if segment is None:
            segment = self.segments[self.filling] = Segment()
        held = self.filling * SEGMENT_SLOTS + len(segment.values)
        segment.values.append(value)
        segment.live += 1
        segment.size += len(value)
        if segment.size >= SEGMENT_BYTES or len(segment.values) == SEGMENT_SLOTS:
            self.filling += 1
        return held

    def keep_near(self, value: Value) -> Held:
        """For a value that must stay in memory, unless it is already a blob."""
        return value if isinstance(value, bytes) else self.keep(value)

    def share(self, held: int) -> int:
        """Let one more row hold the value."""
        self.shares[held] = self.shares.get(held, 0) + 1
        return held

    def drop(self, held: Held | None) -> None:
        if not isinstance(held, int):
            return
        if held in self.shares:
            self.shares[held] -= 1
            if not self.shares[held]:
                del self.shares[held]
        elif held < 0:
            del self.blobs[held]
        else:
            number, slot = divmod(held, SEGMENT_SLOTS)
            segment = self.segments[number]
            segment.live -= 1
            segment.dead.append(slot)
            if segment.pack is None:
                segment.values[slot] = b""
            if not segment.live:
                del self.segments[number]
                if number == self.filling:
                    self.filling += 1  # so that no number is used twice

    def find(self, held: Held) -> bytes | Blob | Packed:
        if isinstance(held, bytes):
            return held
        if held < 0:
            return self.blobs[held]
        number, slot = divmod(held, SEGMENT_SLOTS)
        segment = self.segments[number]
        return segment.values[slot] if segment.pack is None else Packed(segment.pack, slot)

    def to_pack(self) -> list[int]:
        """The full segments that have no pack, or one that still holds dropped values."""
        return [
            number
            for number, segment in self.segments.items()
            if number != self.filling and (segment.pack is None or len(segment.dead) > segment.erased)
        ]

    def referenced(self) -> Iterator[Blob]:
        yield from self.blobs.values()
        yield from (segment.pack for segment in self.segments.values() if segment.pack)
