"""Datagrams that tell a workspace's other users to look at the log, with a slow poll behind them."""

import asyncio
import contextlib
import os
import socket
from weakref import WeakSet

from ..bell import Bell
from .locks import Locks

POLL_SECONDS = 0.25
POLL_SECONDS_WITHOUT_SOCKET = 0.02
# In a crowd, waking everyone for each entry leaves no time to write. Resting lets entries be read in runs.
CROWD = 12
REST_PER_USER = 0.0004
MAX_UNHEEDED = 16
MAX_KEPT = 128  # in the whole process, whose connections would otherwise hold a socket for each pair
_kept: WeakSet[socket.socket] = WeakSet()


def _datagram_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    made.setblocking(False)
    return made


class Nudges(Bell):
    """A bell that other processes ring too."""

    def __init__(self, locks: Locks) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._locks = locks
        self._folder = self._prefix = self._name = ""
        self._inbox: socket.socket | None = None
        # A socket for each peer: what a stopped peer leaves unread counts against its sender's buffer.
        self._peers: dict[str, socket.socket] = {}
        self._listening = False
        self._unheeded = 0
        self.rest = 0.0  # after each nudge
        self._resting: asyncio.TimerHandle | None = None
        self._timer: asyncio.TimerHandle | None = None

    def start(self, workspace: int) -> None:
        # A socket's path is limited to about 100 bytes, so go through the open folder where possible.
        short = f"/proc/self/fd/{self._locks.presence}"
        self._folder = short if os.path.isdir(short) else self._locks.folder
        self._prefix = f"{workspace}-"
        self._name = self._prefix + os.urandom(6).hex()
        inbox = _datagram_socket()
        try:
            # Others remove a socket that refuses them, so it gets its name only once it is bound.
            unnamed = f"{self._folder}/.{self._name}"
            inbox.bind(unnamed)
            os.chmod(unnamed, 0o600)
            os.rename(unnamed, f"{self._folder}/{self._name}")
            self._inbox = inbox
        except OSError:  # some file systems hold no sockets
            inbox.close()
        self._poll()

    def _poll(self) -> None:
        self.ring()
        delay = POLL_SECONDS if self._inbox else POLL_SECONDS_WITHOUT_SOCKET
        self._timer = self._loop.call_later(delay, self._poll)

    def listen(self) -> None:
        """Call before each wait. One that only writes is not woken for every entry of the others."""
        self._unheeded = 0
        if self._inbox and not self._listening and not self._resting:
            self._listening = True
            self._loop.add_reader(self._inbox, self._receive, self._inbox)

    def _receive(self, inbox: socket.socket) -> None:
        try:
            while True:
                inbox.recv(1)
        except OSError:
            self.ring()
        self._unheeded += 1
        if self._unheeded > MAX_UNHEEDED or self.rest:
            self._listening = False
            self._loop.remove_reader(inbox)
        if self.rest and self._unheeded <= MAX_UNHEEDED:
            self._resting = self._loop.call_later(self.rest, self._end_rest)

    def _end_rest(self) -> None:
        unheeded, self._resting = self._unheeded, None
        self.listen()
        self._unheeded = unheeded

    def ring_everywhere(self) -> None:
        self.ring()
        if self._timer is None:
            return
        with contextlib.suppress(OSError):
            names = os.listdir(self._folder)
            self.rest = len(names) * REST_PER_USER if len(names) > CROWD else 0.0
            for name in self._peers.keys() - names:
                self._peers.pop(name).close()
            for name in names:
                if name != self._name and name.startswith(self._prefix):
                    self._nudge(name)

    def _nudge(self, name: str) -> None:
        try:
            if name in self._peers:
                self._peers[name].send(b"!")
            elif len(_kept) < MAX_KEPT:
                _kept.add(peer := _datagram_socket())
                self._peers[name] = peer
                peer.connect(f"{self._folder}/{name}")
                peer.send(b"!")
            else:
                with _datagram_socket() as passing:
                    passing.sendto(b"!", f"{self._folder}/{name}")
        except BlockingIOError:
            pass  # it has nudges waiting already
        except OSError as error:
            if name in self._peers:
                self._peers.pop(name).close()
            if isinstance(error, ConnectionRefusedError):  # its process is dead
                self._remove(name)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self._folder}/{name}")

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._inbox:
            self._loop.remove_reader(self._inbox)
            self._remove(self._name)
            self._inbox.close()
        while self._peers:
            self._peers.popitem()[1].close()
        self._inbox = self._timer = None
        self.ring()
