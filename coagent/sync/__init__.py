"""The same API without `async` and `await`. A workspace is safe to use from several threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal

import coagent
from coagent.connecting import Url
from coagent.sync.handles import (
    Artifacts,
    Board,
    Claim,
    Lease,
    Records,
    Run,
    Runs,
    Thread,
    Transaction,
    Workspace,
)

__all__ = [
    "Artifacts",
    "Board",
    "Claim",
    "Lease",
    "Records",
    "Run",
    "Runs",
    "Thread",
    "Transaction",
    "Workspace",
    "connect",
    "repair",
]


@contextmanager
def connect(
    url: Url = None, workspace: str = "default", agent: str | None = None, timeout: float = 30, **options: Any
) -> Iterator[Workspace]:
    """As `coagent.connect`, with the event loop in a thread of its own."""
    with start_blocking_portal(name="coagent") as portal:
        try:
            with portal.wrap_async_context_manager(
                coagent.connect(url, workspace, agent, timeout, **options)
            ) as ws:
                yield Workspace(ws)
        finally:
            portal.call(portal.stop, True)


def repair(url: Url = None, workspace: str = "default", **options: Any) -> coagent.Repair:
    """As `coagent.repair`."""
    return anyio.run(partial(coagent.repair, url, workspace, **options))
