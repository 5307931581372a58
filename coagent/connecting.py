"""From a URL to a workspace."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from coagent import checks, repairs
from coagent.errors import InvalidValue
from coagent.replica.faults import explain
from coagent.replica.lifetime import open_replica
from coagent.replica.tuning import Tuning
from coagent.workspace import Workspace
from coagent_transports import NatsOptions, Opener, TransportError, open_transport, resolve_url

DEFAULT_URL = ".coagent/state.db"
Url = str | os.PathLike[str] | Opener | None


def _opener(url: Url, workspace: str, nats: dict[str, Any]) -> Opener:
    if callable(url):
        return url
    url = (os.environ.get("COAGENT_URL") or DEFAULT_URL) if url is None else url
    if not isinstance(url, str | os.PathLike):
        raise InvalidValue(f"url must be a str or a Path, not {type(url).__name__}.")
    if unknown := nats.keys() - NatsOptions.__dataclass_fields__.keys():
        known = ", ".join(NatsOptions.__dataclass_fields__)
        raise InvalidValue(f"There is no option {min(unknown)!r}. Those for NATS are {known}.")
    try:
        options = NatsOptions(**nats) if nats else None
        return partial(open_transport, resolve_url(os.fspath(url)), workspace, options=options)
    except TransportError as error:
        raise explain(error) from None


@asynccontextmanager
async def connect(
    url: Url = None,
    workspace: str = "default",
    agent: str | None = None,
    timeout: float = 30,
    *,
    tuning: Tuning | None = None,
    **nats: Any,
) -> AsyncIterator[Workspace]:
    """Open a workspace for the length of an `async with` block. Leaving the block flushes.

    `url` is a file path, `nats://host:4222`, `memory://name`, or a function that opens a transport of
    your own. Left out, it is `$COAGENT_URL`, then `.coagent/state.db`. `agent` is a label for history,
    never an identity. `timeout` bounds each wait for the log. Other keywords are `NatsOptions`.
    """
    workspace, timeout = checks.name(workspace, "workspace"), checks.duration(timeout, "timeout")
    agent = f"agent-{os.getpid()}" if agent is None else checks.name(agent, "agent")
    async with open_replica(_opener(url, workspace, nats), agent, timeout, tuning or Tuning()) as replica:
        yield Workspace(replica, workspace)


async def repair(
    url: Url = None,
    workspace: str = "default",
    *,
    copy: str | os.PathLike[str] | None = None,
    timeout: float = 30,
    **nats: Any,
) -> repairs.Repair:
    """Void the damaged entries of a workspace, and replace damaged blobs from `copy`, an earlier export."""
    opener = _opener(url, checks.name(workspace, "workspace"), nats)
    return await repairs.repair(opener, checks.duration(timeout, "timeout"), copy)
