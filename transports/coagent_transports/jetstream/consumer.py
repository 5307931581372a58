"""One short-lived pull consumer without acknowledgements. At any doubt it is dropped for a new one."""

import json
import os
import re

from ..bell import Bell
from ..protocol import Entry, Interrupted
from . import api
from .connection import new_inbox
from .streams import Log
from .wire import status

SECOND = 10**9
HEARTBEAT_SECONDS = 0.5
ENTRIES_PER_PULL = 1024
BYTES_PER_PULL = 4 * 2**20

_PULL_ENDED = re.compile(
    rb"(?s)NATS/1.0 (408|409 Message Size|409 Batch Completed).*Nats-Pending-Messages: (?P<unsent>\d+)"
)


class Consumer:
    def __init__(self, log: Log, bell: Bell) -> None:
        self._connection = log.connection
        self._wire = log.connection.wire()
        self._bell = bell
        self._stream = log.names.log
        self._name = os.urandom(6).hex()
        self._inbox = new_inbox()
        self._entries: list[Entry] = []
        self._delivered = 0
        self._awaited = 0  # what is left of the last pull
        self._broken = False
        self._heard = self._connection.clock
        self._subscription = self._wire.listen(self._inbox, self._receive)

    async def create(self, start: int, seconds: float) -> None:
        config = {
            "name": self._name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": start,
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": 30 * SECOND,
        }
        action = f"CONSUMER.CREATE.{self._stream}.{self._name}"
        await api.call(self._connection, action, {"stream_name": self._stream, "config": config}, seconds)

    def take(self, patience: float) -> list[Entry]:
        """What has arrived. More is asked for only here, so a slow reader holds a bounded amount."""
        entries, self._entries = self._entries, []
        if self._broken or self._wire.lost or self._connection.clock - self._heard > patience:
            if not entries:
                raise Interrupted("the consumer is gone or silent")
            self._bell.ring()
        elif self._awaited <= 0:
            self._pull()
        return entries

    def _pull(self) -> None:
        pull = {
            "batch": ENTRIES_PER_PULL,
            "max_bytes": max(BYTES_PER_PULL, 2 * self._wire.max_payload),
            "expires": 30 * SECOND,
            "idle_heartbeat": int(HEARTBEAT_SECONDS * SECOND),
        }
        self._awaited, self._heard = ENTRIES_PER_PULL, self._connection.clock
        self._request("MSG.NEXT", self._inbox, json.dumps(pull).encode())

    def _request(self, action: str, reply: bytes, data: bytes) -> None:
        self._wire.send(f"$JS.API.CONSUMER.{action}.{self._stream}.{self._name}".encode(), reply, data)

    def _receive(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        self._heard = self._connection.clock
        if reply.startswith(b"$JS.ACK."):
            # $JS.ACK.[domain.account.]stream.consumer.attempt.position.delivery.timestamp.pending
            tokens = reply.split(b".")
            position, delivery, timestamp = tokens[5:8] if len(tokens) == 9 else tokens[7:10]
            self._delivered += 1
            self._awaited -= 1
            if int(delivery) != self._delivered:  # one was dropped on the way
                self._broken = True
            if not self._broken:
                self._entries.append(Entry(int(position), int(timestamp), data))
        elif status(headers) == b"100":
            # A heartbeat counts what was sent, so it shows a dropped last entry.
            if not headers or b"Nats-Last-Consumer: %d\r" % self._delivered in headers:
                return
            self._broken = True
        elif headers and (ended := _PULL_ENDED.match(headers)):
            self._awaited -= int(ended["unsent"])
        else:
            self._broken = True
        self._bell.ring()

    def drop(self) -> None:
        self._wire.unlisten(self._subscription)
        self._request("DELETE", self._inbox, b"")
