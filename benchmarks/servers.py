"""Gives each trial an empty store on loopback that syncs every write, and clears it away."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks import programs
from benchmarks.rows import Trial
from coagent_transports.local import LocalCluster, LocalServer, ServerError
from coagent_transports.local.ports import Port

REDIS = {"bind": "127.0.0.1", "appendonly": "yes", "appendfsync": "always", "save": ""}
POSTGRES = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "max_connections": "200",
    "jit": "off",
}


class Servers:
    """PostgreSQL and the cluster are slow to start, so they last until `stack` closes. The rest are new."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self._directory, self._stack = directory, stack

    @contextmanager
    def trial(self, store: str, scale: float, rounds: int) -> Iterator[Trial]:
        name = f"trial_{uuid.uuid4().hex[:12]}"
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._directory)))
            trial = partial(Trial, name=name, directory=directory, scale=scale, rounds=rounds)
            match store:
                case "sqlite":
                    yield trial(str(directory / "state.db"))
                case "nats":
                    programs.name_nats_server()
                    server = stack.enter_context(LocalServer(directory))
                    yield trial(server.url, monitor=server.monitor_url.removeprefix("http://"))
                case "cluster":
                    yield trial(self._cluster.url)
                case "redis":
                    yield trial(stack.enter_context(_redis(directory)))
                case "postgres":
                    self._execute(f"CREATE DATABASE {name}")
                    yield trial(f"{self._postgres}/{name}")
                    self._execute(f"DROP DATABASE {name} WITH (FORCE)")
                case _:
                    raise ValueError(f"there is no store {store!r}")

    @cached_property
    def _cluster(self) -> LocalCluster:
        programs.name_nats_server()
        return self._stack.enter_context(LocalCluster(self._directory / "cluster", cuttable=False))

    @cached_property
    def _postgres(self) -> str:
        return self._stack.enter_context(_postgres(self._directory.parent))

    def _execute(self, statement: str) -> None:
        import psycopg

        with psycopg.connect(f"{self._postgres}/postgres", autocommit=True) as connection:
            connection.execute(statement.encode())


@contextmanager
def _redis(directory: Path) -> Iterator[str]:
    port = Port()
    settings = [word for key, value in REDIS.items() for word in (f"--{key}", value)]
    command = [programs.find("redis-server"), "--port", str(port.number), *settings]
    with _running(command, directory, "Ready to accept connections"):
        yield f"redis://127.0.0.1:{port.number}"


@contextmanager
def _postgres(parent: Path) -> Iterator[str]:
    postgres, port = programs.find("postgres").resolve(), Port()
    with tempfile.TemporaryDirectory(prefix="coagent-postgres-", dir=parent) as directory:
        user: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            user = {"user": "nobody", "group": 65534, "extra_groups": []}
            shutil.chown(directory, "nobody")
        initdb = [str(postgres.with_name("initdb")), "--no-sync", "--auth=trust", "--username=bench", "data"]
        try:
            made = subprocess.run(
                initdb, cwd=directory, env=programs.environment(), capture_output=True, text=True, **user
            )
        except PermissionError as error:
            advice = "Run as another user than root, or install PostgreSQL (`apt-get install postgresql`)."
            raise ServerError(f"PostgreSQL must run as `nobody`, who may not: {error}. {advice}") from None
        if made.returncode:
            raise ServerError(f"initdb failed:\n{made.stderr}")
        settings = [f"--{key}={value}" for key, value in POSTGRES.items()]
        command = [postgres, "-D", "data", "-p", str(port.number), *settings]
        with _running(command, Path(directory), "ready to accept connections", **user):
            yield f"postgresql://bench@127.0.0.1:{port.number}"


@contextmanager
def _running(command: list[Any], directory: Path, ready: str, **user: Any) -> Iterator[None]:
    log = directory / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=directory, env=programs.environment(), stdout=output, stderr=output, **user
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while ready not in (said := log.read_text()):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise ServerError(f"{command[0]} did not start:\n{said[-1000:]}")
                time.sleep(0.01)
            yield
        finally:
            server.send_signal(signal.SIGINT)  # to PostgreSQL, "do not wait for clients"
