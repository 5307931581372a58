"""JetStream's JSON requests, with its refusals turned into ours."""

import json
import re
from typing import Any

from ..protocol import Full, Interrupted, TransportError, Unreachable, Unsuitable
from .connection import REQUEST_SECONDS, Connection, NoResponder

Json = dict[str, Any]

OUT_OF_TOUCH_NANOSECONDS = 3 * 10**9

_NO_ROOM = re.compile(r"maximum (bytes|messages) exceeded|no space left|quota exceeded")


class NotFound(Unreachable):
    """There is no such stream or message."""


class NameTaken(Unsuitable):
    """A stream of that name has other settings."""


class NotClustered(Unsuitable):
    """A lone server cannot keep several replicas."""


_REFUSALS: dict[int, type[TransportError]] = {
    10002: Full,  # the account's limits
    10005: Unreachable,  # too few servers are up
    10008: Unreachable,  # no leader
    10023: Full,  # the server's limits
    10027: Full,  # the account's number of streams
    10028: Full,
    10037: NotFound,
    10039: Unsuitable,  # no JetStream for this account
    10047: Full,
    10054: Unsuitable,  # the stream's limit on a message's size
    10058: NameTaken,
    10059: NotFound,
    10065: Unsuitable,  # another stream has our subjects
    10074: NotClustered,
    10076: Unsuitable,  # no JetStream
    10113: Unsuitable,  # the account demands a size limit on each stream
}


async def exchange(
    connection: Connection, subject: bytes, data: bytes, seconds: float, *, repeat: bool = False
) -> Json:
    try:
        reply = (await connection.request(subject, data, seconds, repeat=repeat)).data
    except (NoResponder, Interrupted):
        connection.note_health(False)
        raise
    try:
        answer: Json = json.loads(reply.decode())
    except ValueError:
        raise Interrupted("something other than JetStream answered") from None
    error = answer.get("error")
    connection.note_health(error.get("err_code") != 10008 if error else has_quorum(answer))
    if error:
        cause = error.get("description", "")
        kind = Full if _NO_ROOM.search(cause) else _REFUSALS.get(error.get("err_code"), Interrupted)
        raise kind(f"JetStream {'is full' if kind is Full else 'refused'}: {cause}")
    return answer


async def call(
    connection: Connection,
    action: str,
    body: Json | None = None,
    seconds: float = REQUEST_SECONDS,
    *,
    repeat: bool = False,
) -> Json:
    data = json.dumps(body).encode() if body else b""
    return await exchange(connection, f"$JS.API.{action}".encode(), data, seconds, repeat=repeat)


def has_quorum(info: Json) -> bool:
    """False for the report of a server that is cut off, which it goes on giving for up to a minute."""
    cluster = info.get("cluster") or {}
    others = cluster.get("replicas", [])
    heard = sum(0 < other["active"] < OUT_OF_TOUCH_NANOSECONDS for other in others)
    return not cluster.get("name") or (bool(cluster.get("leader")) and 2 * heard >= len(others))


async def barrier(connection: Connection, stream: str) -> None:
    """Return once a leader with a quorum has applied all earlier writes. A deposed one still answers reads.

    A purge goes through the stream's consensus like a write, and this one matches nothing.
    """
    await call(connection, f"STREAM.PURGE.{stream}", {"filter": "coagent.nothing"})
