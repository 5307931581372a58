"""Ports that a server keeps while it is down."""

import socket
import sys


class Port:
    """On Linux, a bound socket that never listens keeps the system from giving its port to anyone else."""

    def __init__(self) -> None:
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.number: int = self._holder.getsockname()[1]
        if sys.platform != "linux":  # elsewhere it would keep the server out too
            self.release()

    def release(self) -> None:
        self._holder.close()

    __del__ = release
