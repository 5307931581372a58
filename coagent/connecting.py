"""From a URL to a workspace."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, NoReturn

from coagent import checks, repairs
from coagent.blocks import AsyncBlock
from coagent.errors import InvalidValue
from coagent.replica.faults import explain
from coagent.replica.lifetime import open_replica
from coagent.replica.tuning import Tuning
from coagent.workspace import Workspace
from coagent_transports import NatsOptions, Opener, TransportError, open_transport, resolve_url
from coagent_transports.address import is_path
from coagent_transports.options import LOGIN, TLS, VARIABLES

HOW = "connect() gives a workspace in a block: `async with coagent.connect() as ws:`."
DEFAULT_URL = ".coagent/state.db"
Url = str | os.PathLike[str] | Opener | None


def _locate(url: Url, workspace: str, nats: dict[str, Any]) -> tuple[Opener, str]:
    """How to open it, and its path if it is a file."""
    if callable(url):
        return url, ""
    if url is None:
        url = os.environ.get("COAGENT_URL")
        if not (url and is_path(url)):  # a login is sent only to the server that was named along with it
            nats = nats | _from_environment({name for name, value in nats.items() if value is not None})
        url = url or DEFAULT_URL
    if not isinstance(url, str | os.PathLike):
        raise InvalidValue(f"url must be a str or a Path, not {type(url).__name__}.")
    if unknown := nats.keys() - NatsOptions.__dataclass_fields__.keys():
        known = ", ".join(NatsOptions.__dataclass_fields__)
        raise InvalidValue(
            f"There is no option {min(unknown)!r}. "
            f"connect() takes url, workspace, agent, timeout, and for NATS {known}."
        )
    try:
        options, place = NatsOptions(**nats) if nats else None, resolve_url(os.fspath(url))
    except TransportError as error:
        raise explain(error) from None
    file = place if is_path(os.fspath(url)) else ""
    if file and any(nats.get(name) is not None for name in (*LOGIN, *TLS)):
        raise InvalidValue(
            f"A login or TLS setting for NATS is given, but the store would be the local file {file}. "
            "Set the URL or $COAGENT_URL to nats://HOST or tls://HOST."
        )
    return partial(open_transport, place, workspace, options=options), file


def _from_environment(given: set[str]) -> dict[str, str]:
    """Half of one login is never mixed with half of another."""
    names = [name for group in (LOGIN, TLS) if given.isdisjoint(group) for name in group]
    return {name: value for name in names if (value := os.environ.get(VARIABLES.get(name, "")))}


def _workspace(name: str | None) -> str:
    return checks.name(
        (os.environ.get("COAGENT_WORKSPACE") or "default") if name is None else name, "workspace"
    )


def connect(
    url: Url = None,
    workspace: str | None = None,
    agent: str | None = None,
    timeout: float = 30,
    *,
    tuning: Tuning | None = None,
    **nats: Any,
) -> AbstractAsyncContextManager[Workspace]:
    """Open a workspace for the length of an `async with` block. Leaving the block flushes.

    `url` is a file path, `nats://host:4222`, `memory://name`, or a function that opens a transport of
    your own. Left out, it is `$COAGENT_URL`, then `.coagent/state.db`; `workspace` is `$COAGENT_WORKSPACE`,
    then "default"; and `agent` is `$COAGENT_AGENT`. That is a label for history, never an identity.
    `timeout` bounds each wait for the log. Other keywords are `NatsOptions`.
    """
    return _Connecting(_connect(url, workspace, agent, timeout, tuning or Tuning(), nats))


@asynccontextmanager
async def _connect(
    url: Url, workspace: str | None, agent: str | None, timeout: float, tuning: Tuning, nats: dict[str, Any]
) -> AsyncIterator[Workspace]:
    workspace, timeout = _workspace(workspace), checks.duration(timeout, "timeout")
    agent = (os.environ.get("COAGENT_AGENT") or f"agent-{os.getpid()}") if agent is None else agent
    opener, file = _locate(url, workspace, nats)
    async with open_replica(opener, checks.name(agent, "agent"), timeout, tuning, file) as replica:
        yield Workspace(replica, workspace)


class _Connecting(AsyncBlock):
    """Says what is missing, where Python's own error would not."""

    def __init__(self, block: AbstractAsyncContextManager[Workspace]) -> None:
        self._block = block

    async def __aenter__(self) -> Workspace:
        return await self._block.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._block.__aexit__(*error)

    def __await__(self) -> NoReturn:
        raise TypeError(HOW)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(HOW)


async def repair(
    url: Url = None,
    workspace: str | None = None,
    *,
    copy: str | os.PathLike[str] | None = None,
    timeout: float = 30,
    **nats: Any,
) -> repairs.Repair:
    """Void the damaged entries of a workspace, and replace damaged blobs from `copy`, an earlier export."""
    opener, _ = _locate(url, _workspace(workspace), nats)
    return await repairs.repair(opener, checks.duration(timeout, "timeout"), copy)
