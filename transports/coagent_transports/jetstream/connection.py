"""A connection that comes back after every outage, shared by the workspaces of one event loop."""

import asyncio
import contextvars
import copy
import itertools
import math
import os
import random
from dataclasses import replace
from typing import NamedTuple

from ..address import Server
from ..bell import Bell
from ..options import NatsOptions
from ..protocol import Denied, Interrupted, TransportError, Unreachable
from .dialing import Dialer
from .wire import Wire, status

# Timeouts count ticks rather than seconds, so that a blocked event loop is not taken for a silent server.
TICK_SECONDS = 0.25
REQUEST_SECONDS = 5.0
REPEAT_SECONDS = 0.5
MOVE_AFTER_SECONDS = 3.0
LONGEST_REDIAL_SECONDS = 0.4

_Key = tuple[asyncio.AbstractEventLoop, tuple[Server, ...], NatsOptions]


class NoResponder(Unreachable):
    """The server had nobody to give the request to."""


class Reply(NamedTuple):
    data: bytes
    headers: bytes | None


class _Request(NamedTuple):
    reply: asyncio.Future[Reply | TransportError]
    subject: bytes
    data: bytes
    deadline: float
    repeat_at: float


def new_inbox() -> bytes:
    return b"_INBOX." + os.urandom(8).hex().encode()


class Connection:
    def __init__(self, key: _Key) -> None:
        self._key = key
        self._loop, servers, options = key
        self._dialer = Dialer(random.sample(servers, len(servers)), options)
        self._users = 0
        self._wire: Wire | None = None
        self._failure: TransportError = Unreachable("not connected yet")
        self._dials = Bell()
        self._inbox = new_inbox()
        self._numbers = itertools.count()
        self._requests: dict[bytes, _Request] = {}
        self._troubled_since: float | None = None
        self.clock = 0.0
        self.bells: set[Bell] = set()  # rung at each tick, and when the wire comes or goes
        self._keeper = self._loop.create_task(self._keep(), context=contextvars.Context())

    @staticmethod
    async def share(servers: tuple[Server, ...], options: NatsOptions) -> "Connection":
        key = (asyncio.get_running_loop(), servers, replace(options, replicas=None))
        connection = _connections.get(key) or _connections.setdefault(key, Connection(key))
        connection._users += 1
        try:
            if connection._wire is None:
                await connection._dials.wait(connection._dials.rings)
            connection.wire()
        except BaseException:
            await connection.release()
            raise
        return connection

    async def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._unshare()
            self._keeper.cancel()
            await asyncio.wait([self._keeper], timeout=2)

    def _unshare(self) -> None:
        if _connections.get(self._key) is self:
            del _connections[self._key]

    def wire(self) -> Wire:
        if self._wire is None:
            raise copy.copy(self._failure)
        return self._wire

    @property
    def connected(self) -> bool:
        return self._wire is not None

    async def request(
        self, subject: bytes, data: bytes = b"", seconds: float = REQUEST_SECONDS, *, repeat: bool = False
    ) -> Reply:
        """With `repeat`, ask again until any answer comes: during an election, requests vanish unanswered."""
        wire = self.wire()
        if len(data) > wire.max_payload:  # the server would hang up
            raise TransportError(f"the server's max_payload is only {wire.max_payload:,} bytes")
        inbox = b"%b.%d" % (self._inbox, next(self._numbers))
        repeat_at = self.clock + REPEAT_SECONDS if repeat else math.inf
        request = _Request(self._loop.create_future(), subject, data, self.clock + seconds, repeat_at)
        self._requests[inbox] = request
        try:
            wire.send(subject, inbox, data)
            reply = await request.reply
        finally:
            self._requests.pop(inbox, None)
        if isinstance(reply, TransportError):
            raise reply
        return reply

    def note_health(self, healthy: bool) -> None:
        """A server that is cut off from its cluster still answers pings. Only failing calls give it away."""
        if healthy:
            self._troubled_since = None
        elif self._troubled_since is None:
            self._troubled_since = self.clock
        elif self.clock - self._troubled_since >= MOVE_AFTER_SECONDS:
            self._troubled_since = None
            if self._wire and (len(self._dialer.servers) > 1 or self._wire.discovered_servers):
                self._wire.hang_up()

    def _settle(self, inbox: bytes, reply: Reply | TransportError) -> None:
        request = self._requests.pop(inbox, None)
        if request and not request.reply.done():
            request.reply.set_result(reply)

    def _receive(self, inbox: bytes, _: bytes, data: bytes, headers: bytes | None) -> None:
        if status(headers) == b"503":
            why = "the workspace has no leader just now or was deleted, or JetStream stopped (a full disk?)"
            self._settle(inbox, NoResponder(f"JetStream does not respond: {why}"))
        else:
            self._settle(inbox, Reply(data, headers))

    def _deny(self, refusal: str) -> None:
        """A refusal comes as a notice that names the subject, and never as a reply."""
        for inbox, request in list(self._requests.items()):
            if "subscription" in refusal or f'"{request.subject.decode().lower()}"' in refusal:
                self._settle(inbox, Denied(f"the server refused this user: {refusal}"))

    def _lose(self) -> None:
        self._wire = self._troubled_since = None
        self._failure = Unreachable("the connection to NATS is lost, and is being made again")
        for inbox in list(self._requests):
            self._settle(inbox, Interrupted("the connection to NATS was lost before the answer came"))
        self._ring()

    def _ring(self) -> None:
        for bell in self.bells:
            bell.ring()

    async def _keep(self) -> None:
        delay = 0.02
        try:
            while True:
                try:
                    server, wire = await self._dialer.dial()
                except TransportError as failure:
                    self._failure = failure
                    self._dials.ring()
                    delay = min(2 * delay, LONGEST_REDIAL_SECONDS)
                else:
                    await self._use(wire)
                    self._dialer.move_on(server, wire)
                    delay = 0.02
                await asyncio.sleep(delay * random.uniform(0.5, 1))
        finally:
            self._unshare()
            self._dials.ring()

    async def _use(self, wire: Wire) -> None:
        lost = self._loop.create_future()

        def on_lost() -> None:
            self._lose()
            lost.set_result(None)

        try:
            if wire.lost:
                return
            wire.on_lost, wire.on_denied = on_lost, self._deny
            wire.listen(self._inbox + b".*", self._receive)
            self._wire = wire
            self._dials.ring()
            while not wire.lost:
                self._ring()
                await asyncio.wait([lost], timeout=TICK_SECONDS)
                self._tick(wire)
        finally:
            await wire.close()

    def _tick(self, wire: Wire) -> None:
        self.clock += TICK_SECONDS
        for inbox, request in list(self._requests.items()):
            if self.clock > request.deadline:
                self._settle(inbox, Interrupted("JetStream did not answer in time"))
            elif self.clock > request.repeat_at:
                self._requests[inbox] = request._replace(repeat_at=self.clock + TICK_SECONDS)
                wire.send(request.subject, inbox, request.data)


_connections: dict[_Key, Connection] = {}
