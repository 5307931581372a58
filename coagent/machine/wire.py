"""Entries and snapshots as bytes: a mark, a checksum, the format version, then msgpack."""

from zlib import crc32

from msgspec import Raw, Struct
from msgspec.msgpack import Decoder, Encoder

from coagent.errors import UpgradeRequired
from coagent.machine import (
    artifacts,
    claims,
    compaction,
    documents,
    expiry,
    leases,
    planning,
    restoring,
    retention,
    runs,
    threads,
    transactions,
    writers,
)
from coagent.machine.state import State

FORMAT = 1
MARK = b"\xc1CoA"  # no msgpack, UTF-8 or JSON begins so
FRAMING = 64  # an entry's bytes besides its body, at most

AnyCommand = (
    transactions.Write
    | transactions.Commit
    | leases.Acquire
    | expiry.Extend
    | expiry.Release
    | expiry.Challenge
    | planning.MergeTask
    | planning.Link
    | planning.Retry
    | planning.Cancel
    | claims.Take
    | claims.Fail
    | claims.AwaitTasks
    | documents.Edit
    | documents.Rebase
    | artifacts.AddChunk
    | artifacts.DropDraft
    | artifacts.Publish
    | retention.Delete
    | retention.Prune
    | threads.Summarize
    | threads.Truncate
    | runs.Own
    | runs.EndPass
    | runs.BeginWait
    | runs.Answer
    | runs.Reject
    | runs.Park
    | runs.Fork
    | writers.Leave
    | writers.Barrier
    | compaction.BeginCompaction
    | compaction.AdoptPacks
    | compaction.Announce
    | restoring.Restore
)


class Uploads(Struct, array_like=True, gc=False):
    """The blobs that a command introduces."""

    epoch: int
    size: int


class Call(Struct, array_like=True, omit_defaults=True, gc=False):
    command: AnyCommand
    fence: tuple[int, ...] = ()
    uploads: Uploads | None = None


class Message(Struct, array_like=True, omit_defaults=True, gc=False):
    """What one entry holds."""


class Open(Message, tag=0):
    nonce: int
    agent: str
    voided: int = 0  # how many entries a repair had voided when it connected


class Batch(Message, tag=1):
    writer: int
    number: int
    body: bytes  # a list of calls
    part: int = 0
    more: bool = False  # the body goes on in the writer's next batch
    receipt: bytes = b""  # for the writer's last batch


class Renew(Message, tag=2):
    """Unnumbered, since a repeat is harmless. `sent` is the sender's own clock, for it to read back."""

    writer: int
    sent: float
    tickets: tuple[int, ...]
    unseen_after: int | None = None  # also renews its later tickets, which a blocked process cannot know yet


class Repaired(Message, tag=3):
    voided: tuple[int, ...]


class Snapshot(Struct, array_like=True):
    history: str
    state: State


class Unreadable(Exception):
    """The message completes the sentence "This entry …"."""


encode = Encoder().encode
decode_message = Decoder(Open | Batch | Renew | Repaired).decode
decode_calls = Decoder(list[Call]).decode
decode_state = Decoder(State).decode
decode_snapshot = Decoder(Snapshot).decode


def join_calls(calls: list[bytes]) -> bytes:
    return encode(list(map(Raw, calls)))


def frame(content: Message | Snapshot | list[bytes]) -> bytes:
    body = bytes([FORMAT]) + encode(content)
    return MARK + crc32(body).to_bytes(4) + body


def unframe(data: bytes) -> memoryview | None:
    """The msgpack inside, or None for a stray that is not ours at all."""
    body = memoryview(data)[8:]
    intact = bool(body) and crc32(body) == int.from_bytes(data[4:8])
    if not data.startswith(MARK):
        if intact:
            raise Unreadable("has a damaged mark")
        return None
    if not intact:
        raise Unreadable("fails its checksum")
    if body[0] > FORMAT:
        raise UpgradeRequired(
            f"This workspace is in format {body[0]}, and this coagent reads up to {FORMAT}. Upgrade coagent."
        )
    return body[1:]
