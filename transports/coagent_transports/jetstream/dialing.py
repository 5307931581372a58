"""Reaches one of several servers, or says why none can be used."""

import asyncio
import os
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nats.aio.client import RawCredentials
from nats.errors import NoServersError, SecureConnWantedError

from ..address import Server
from ..checks import OLDEST_NATS_SERVER, is_recent_server
from ..options import NatsOptions
from ..protocol import BadAddress, Denied, TransportError, Unreachable, Unsuitable
from .wire import Wire

STEP_SECONDS = 3  # for each of TCP, the greeting, TLS and the login
HEAD_START_SECONDS = 0.25
PING_SECONDS = 1
MISSED_PINGS = 4


class Dialer:
    def __init__(self, servers: Sequence[Server], options: NatsOptions) -> None:
        self.servers = list(servers)
        self._options = options
        self._tls = options.tls or _tls_from_files(options)
        self._wants_tls = any(server.scheme == "tls" for server in servers)
        self._login = next((server for server in servers if server.user), servers[0])
        self._tls_names: dict[Server, str] = {}

    async def dial(self) -> tuple[Server, Wire]:
        """Try the servers in order, without waiting long for one that is silent."""
        waiting = list(self.servers)
        with suppress(BadAddress):  # a rotation may be half done
            self._tls = self._options.tls or _tls_from_files(self._options)
        attempts: dict[asyncio.Task[Wire], Server] = {}
        failures: list[TransportError] = []
        try:
            while waiting or attempts:
                if waiting:
                    server = waiting.pop(0)
                    attempts[asyncio.create_task(self._dial(server))] = server
                patience = HEAD_START_SECONDS if waiting else None
                done, _ = await asyncio.wait(attempts, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
                for attempt in done:
                    server = attempts.pop(attempt)
                    try:
                        return server, attempt.result()
                    except TransportError as failure:
                        failures.append(failure)
        finally:
            for attempt in attempts:
                attempt.cancel()
            for spare in await asyncio.gather(*attempts, return_exceptions=True):
                if isinstance(spare, Wire):
                    await spare.close()
        refusals = [failure for failure in failures if not isinstance(failure, Unreachable)]
        raise refusals[0] if refusals else Unreachable("; ".join(map(str, failures)))

    def move_on(self, server: Server, wire: Wire) -> None:
        """Learn the cluster's other servers from this one, and try this one last from now on."""
        known = {(other.host, other.port) for other in self.servers}
        for uri in wire.discovered_servers:
            if uri.hostname and uri.port and (uri.hostname, uri.port) not in known:
                found = Server(server.scheme, uri.hostname, uri.port)
                self._tls_names[found] = self._tls_names.get(server, server.host)
                self.servers.append(found)
        self.servers.remove(server)
        self.servers.append(server)

    async def _dial(self, server: Server) -> Wire:
        wire = Wire()
        try:
            await wire.connect(
                f"tls://{str(server).partition('://')[2]}" if self._wants_tls else str(server),
                name="coagent",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=STEP_SECONDS,
                ping_interval=PING_SECONDS,
                max_outstanding_pings=MISSED_PINGS,
                pending_size=0,
                error_cb=wire.note_error,
                tls=self._tls,
                tls_hostname=self._tls_names.get(server),
                **self._secrets(server),
            )
            _check_version(server, wire.info.get("version", ""))
        except BaseException as error:
            await wire.close()
            if isinstance(error, TransportError) or not isinstance(error, Exception):
                raise
            raise _explain(error, server, wire) from None
        return wire

    def _secrets(self, server: Server) -> dict[str, Any]:
        options, login = self._options, server if server.user else self._login
        if options.credentials:
            return {"user_credentials": _read_credentials(options.credentials), "token": options.token}
        if options.user is not None or options.token is not None:
            return {"user": options.user, "password": options.password, "token": options.token}
        if login.password is None:
            return {"token": login.user}
        return {"user": login.user, "password": login.password}


def _read_credentials(path: str | os.PathLike[str]) -> RawCredentials:
    try:
        text = Path(path).read_text(errors="replace")
    except OSError as error:
        raise BadAddress(f"cannot read the credentials file: {error.strerror}") from None
    # nats-py loops for ever on a file without a JWT.
    if not re.search(r"(?s)BEGIN NATS USER JWT-+\n\S+\n.*BEGIN USER NKEY SEED-+\nSU[A-Z2-7]{56}\n", text):
        raise BadAddress("the credentials file does not hold a user's JWT and seed")
    return RawCredentials(text)


def _tls_from_files(options: NatsOptions) -> ssl.SSLContext | None:
    if not (options.tls_ca or options.tls_cert):
        return None
    loading = f"tls_ca ({options.tls_ca})"
    try:
        context = ssl.create_default_context(cafile=options.tls_ca and os.fspath(options.tls_ca))
        if options.tls_cert:
            loading = "tls_cert or tls_key"
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")  # never prompt
    except OSError as error:
        raise BadAddress(f"cannot load {loading}: {error.strerror}") from None
    return context


def _check_version(server: Server, version: str) -> None:
    if not is_recent_server(version):
        raise Unsuitable(
            f"{server} is too old: it runs {version!r}, and {OLDEST_NATS_SERVER} or later is needed"
        )


def _explain(error: Exception, server: Server, wire: Wire) -> TransportError:
    if isinstance(error, NoServersError) and wire.first_error:
        error = wire.first_error
    text = str(error).removeprefix("nats: ")
    if re.search("authorization violation|authentication (expired|revoked)", text, re.IGNORECASE):
        return Denied(f"{server} refused the login: the password, token or credentials are wrong or missing")
    if isinstance(error, SecureConnWantedError):
        return Unsuitable(f"{server} does not offer TLS")
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = (
            "Use a name that its certificate lists"
            if "mismatch" in text
            else "tls_ca (--tls-ca) must name the authority that signed its certificate"
        )
        return Denied(f"TLS with {server} failed: {text}. {advice}")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return Denied(f"TLS with {server} failed: {text}")
    if isinstance(error, TimeoutError):
        text = "it does not answer as a NATS server"
    elif isinstance(error, ConnectionError) and error.errno:
        text = os.strerror(error.errno)
    return Unreachable(f"cannot reach {server}: {text}")
