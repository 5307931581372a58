"""One socket to one server. This is the only code that reaches into nats-py's client.

nats-py does the handshake, TLS, authentication, parsing and pings. Its message objects, queues and flusher
task are bypassed, since they cost more than all the rest. So is its reconnection, which gives up on some
errors and sends old publishes late.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from nats.aio.client import Client

Receiver = Callable[[bytes, bytes, bytes, bytes | None], None]  # subject, reply, data, headers


def status(headers: bytes | None) -> bytes:
    """The code in `NATS/1.0 503`, which only the server's own messages have."""
    return headers[9:12] if headers and headers[8:9] == b" " else b""


class Wire(Client):
    def __init__(self) -> None:
        super().__init__()
        self.lost = False
        self.on_lost: Callable[[], None] = lambda: None
        self.on_denied: Callable[[str], None] = lambda refusal: None
        self.first_error: Exception | None = None
        self._receivers: dict[int, Receiver] = {}

    @property
    def info(self) -> dict[str, Any]:
        return self._server_info

    @property
    def _socket(self) -> Any:
        writer = getattr(self._transport, "_io_writer", None)
        return writer and writer.transport

    def send(self, subject: bytes, reply: bytes, data: bytes) -> None:
        self._write(b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, len(data), data))

    def listen(self, subject: bytes, receiver: Receiver) -> int:
        self._sid += 1
        self._receivers[self._sid] = receiver
        self._write(b"SUB %b %d\r\n" % (subject, self._sid))
        return self._sid

    def unlisten(self, subscription: int) -> None:
        del self._receivers[subscription]
        self._write(b"UNSUB %d\r\n" % subscription)

    def _write(self, command: bytes) -> None:
        socket = self._socket
        if not self.lost and not socket.is_closing():
            socket.write(command)

    async def _process_connect_init(self) -> None:
        try:
            await super()._process_connect_init()
        finally:
            # nats-py upgrades to TLS without telling asyncio's stream, which then warns at each hang-up.
            if protocol := self._socket and self._socket.get_protocol():
                protocol._over_ssl = self._transport_encrypted

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        self._pings_outstanding = 0  # a pong may be queued behind a large blob
        if receiver := self._receivers.get(sid):
            receiver(subject, reply, data, headers)

    async def note_error(self, error: Exception) -> None:
        """Stands in for nats-py's own callback, which logs a traceback for each failed attempt."""
        self.first_error = self.first_error or error
        if "permissions violation" in str(error):
            self.on_denied(str(error).removeprefix("nats: "))

    def hang_up(self) -> None:
        if not self.lost:
            self.lost = True
            if self._socket:
                self._socket.abort()  # a polite close would wait for ever on a server that reads nothing
            self.on_lost()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        self.hang_up()
        self._pending_data_size = 0
        with contextlib.suppress(Exception):
            async with asyncio.timeout(1):
                await super()._close(status, do_cbs)
