"""The checks that every transport makes in the same way."""

import re

from .protocol import Replaced, TransportError, Trimmed, Unreachable

MAX_ENTRY = 1_000_000
OLDEST_NATS_SERVER = "2.10.23"  # earlier ones lose acknowledged writes in a crash

_BLOB_NAME = re.compile(r"[A-Za-z0-9-]{1,255}")


def is_recent_server(version: str) -> bool:
    found, oldest = (
        [int(part) for part in re.findall(r"\d+", text)] for text in (version, OLDEST_NATS_SERVER)
    )
    return found >= oldest


def closed_error() -> Unreachable:
    return Unreachable("the transport is closed")


def check_size(data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise TransportError(f"{len(data):,} bytes are more than the limit of {limit:,}")


def is_blob_name(name: str) -> bool:
    return _BLOB_NAME.fullmatch(name) is not None


def check_blob_name(name: str) -> None:
    if not is_blob_name(name):
        raise TransportError("a blob's name must be 1 to 255 ASCII letters, digits and '-'")


def check_continues(position: int, timestamp: int, found: tuple[int, int] | None) -> None:
    """Check that a log goes on from a follower's last entry.

    `found` is the position and timestamp of the first entry at or after `position`, if there is one.
    """
    if found is None:
        if position:
            raise Replaced(f"the log was rolled back: it ends before position {position}")
    elif found[0] > position + 1:
        raise Trimmed(f"the log was trimmed: position {position + 1} is gone, and the next is {found[0]}")
    elif found[0] == position and timestamp and found[1] != timestamp:
        raise Replaced(f"the log was replaced: it holds another entry at position {position}")
