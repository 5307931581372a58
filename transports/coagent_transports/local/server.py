"""Runs one nats-server."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Self

from ..checks import OLDEST_NATS_SERVER, is_recent_server
from .ports import Port

START_SECONDS = 60.0
STOP_SECONDS = 10.0

# Its input is a pipe from this process, which ends however this process does.
_WATCHDOG = 'read _ || kill -9 "$0"'


class ServerError(Exception):
    """There is no nats-server, or it does not start."""


def find_server() -> str:
    if named := os.environ.get("COAGENT_NATS_SERVER"):
        if not (path := shutil.which(named)):
            raise ServerError(f"COAGENT_NATS_SERVER names {named!r}, which is not a program")
        return path
    path = shutil.which("nats-server")
    if path and is_recent_server(subprocess.run([path, "--version"], capture_output=True, text=True).stdout):
        return path
    raise ServerError(
        f"No nats-server {OLDEST_NATS_SERVER} or later is on PATH. Install one (brew install nats-server; "
        "apt install nats-server on Debian 13; or scripts/find_nats_server.sh in coagent's source), "
        "then put it on PATH or name it in COAGENT_NATS_SERVER."
    )


class LocalServer:
    """A server with JetStream that syncs every write. It keeps its ports and data across restarts.

    `config` is added to the server's configuration file, and overrides what is there.
    """

    def __init__(
        self, directory: str | os.PathLike[str], *, port: int | None = None, config: str = ""
    ) -> None:
        self.directory = Path(directory).absolute()
        self.config = config
        self._ports = Port(), Port()
        self.port = port or self._ports[0].number
        self.url = f"nats://127.0.0.1:{self.port}"
        self.monitor_url = f"http://127.0.0.1:{self._ports[1].number}"
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise ServerError("the server is not running")
        return self._process.pid

    def start(self) -> None:
        """Return once it takes clients. Does nothing to a server that is running."""
        if self.running:
            return
        self.kill()
        binary = find_server()
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        config, log = self.directory / "server.conf", self.directory / "server.log"
        config.touch(0o600)
        config.write_text(
            f"listen: 127.0.0.1:{self.port}\n"
            f"http: {self.monitor_url.removeprefix('http://')}\n"
            'jetstream { store_dir: ".", sync_interval: always }\n'
            f"{self.config}\n"
        )
        with log.open("ab") as output:
            earlier = output.tell()
            # Sessions of their own, so that Ctrl-C leaves the server to clients that are still closing.
            self._process = subprocess.Popen(
                [os.path.abspath(binary), "--config", config],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(self.pid)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            self._await_ready(log, earlier)
        except BaseException:
            self.kill()
            raise

    def _await_ready(self, log: Path, earlier: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while b"Server is ready" not in (said := log.read_bytes()[earlier:]):
            if not self.running or time.monotonic() > deadline:
                raise ServerError(f"nats-server did not start:\n{said[-1000:].decode(errors='replace')}")
            time.sleep(0.005)

    def stop(self) -> None:
        """Shut it down cleanly."""
        if self._process:
            self._process.terminate()
            self.resume()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        for process in (self._process, self._watchdog):
            if process:
                process.kill()
                process.communicate()
        self._process = self._watchdog = None

    def pause(self) -> None:
        if self._process and self.running:
            self._process.send_signal(signal.SIGSTOP)
            os.waitpid(self._process.pid, os.WUNTRACED)

    def resume(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGCONT)

    def monitor(self, page: str, timeout: float = 5) -> Any:
        """A page of the monitoring port, such as "varz"."""
        address = self.monitor_url.removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(address, timeout=timeout)) as connection:
            connection.request("GET", f"/{page}")
            return json.load(connection.getresponse())
