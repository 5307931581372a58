"""Stores for a workspace's log and blobs: memory, a SQLite file, or NATS JetStream."""

from .address import resolve_url
from .opening import open_transport
from .options import NatsOptions
from .protocol import (
    BadAddress,
    BlobMissing,
    Denied,
    Entry,
    Full,
    Interrupted,
    Opener,
    Replaced,
    Transport,
    TransportError,
    Trimmed,
    Unreachable,
    Unsuitable,
)

__all__ = [
    "BadAddress",
    "BlobMissing",
    "Denied",
    "Entry",
    "Full",
    "Interrupted",
    "NatsOptions",
    "Opener",
    "Replaced",
    "Transport",
    "TransportError",
    "Trimmed",
    "Unreachable",
    "Unsuitable",
    "open_transport",
    "resolve_url",
]
