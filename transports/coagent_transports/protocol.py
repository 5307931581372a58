"""What a store must offer: one ordered log and immutable blobs. It moves bytes and knows no rules."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    position: int  # 1, 2, 3, … with no gaps
    timestamp: int  # the store's wall clock in nanoseconds: the same for every reader, and may go backwards
    data: bytes


class Transport(Protocol):
    """One workspace's log and blobs, used from one event loop.

    A call ends within seconds, or as soon as it is cancelled, and fails only with a `TransportError`.
    The transport reconnects by itself and never gives up.
    """

    @property
    def history(self) -> str:
        """Letters and digits that identify this log. A log that is made anew gets others."""

    @property
    def max_entry(self) -> int:
        """The most bytes that `append` takes."""

    async def append(self, data: bytes) -> None:
        """Add an entry. It may be lost, repeated or late: only `follow` tells what the log holds.

        `Unreachable`, `Denied` and `Full` promise that this call stored nothing. `Interrupted` does not.
        """

    def follow(self, position: int = 0, timestamp: int = 0) -> AsyncGenerator[Sequence[Entry], None]:
        """Yield the entries after `position` for ever, in order and without gaps, waiting out outages.

        Raises `Trimmed` when the next entry is gone. Raises `Replaced` when the log is another one,
        ends before `position`, or holds another `timestamp` there. Several may run at once.
        """

    async def newest(self) -> int | None:
        """The last position, or None from a store that cannot tell it exactly."""

    async def trim(self, before: int) -> None:
        """Erase the entries below `before`. The newest entry always stays."""

    async def put_blob(self, name: str, data: bytes) -> None:
        """Store it durably, whole or not at all.

        A name is ASCII letters, digits and `-`, and is only ever put with the same data.
        """

    async def get_blob(self, name: str) -> bytes:
        """Raises `BlobMissing` when there is no such blob."""

    async def list_blobs(self, prefix: str = "") -> list[str]:
        """The names that begin with `prefix`, sorted. A put that was cut short may be among them."""

    async def delete_blob(self, name: str) -> None:
        """Erase a blob, if it is there."""

    async def close(self) -> None:
        """Free everything. Never raises."""


Opener = Callable[[], Awaitable[Transport]]


class TransportError(Exception):
    """The message names the cause and holds no secret."""


class BadAddress(TransportError):
    """The URL or an option is wrong."""


class Unsuitable(TransportError):
    """The file is not ours, or the server is too old or has no JetStream."""


class Denied(TransportError):
    """The store refuses these credentials, or this action to them."""


class Unreachable(TransportError):
    """The store is out of reach, and nothing was sent."""


class Interrupted(TransportError):
    """No answer came, so the call may or may not have taken effect."""


class Full(TransportError):
    """The disk or stream has no room."""


class Trimmed(TransportError):
    """The log no longer holds the next entry."""


class Replaced(TransportError):
    """The log was replaced or rolled back."""


class BlobMissing(TransportError):
    """There is no whole blob of that name."""
