"""The same API without `async` and `await`. A workspace is safe to use from several threads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NoReturn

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


def connect(
    url: Url = None,
    workspace: str | None = None,
    agent: str | None = None,
    timeout: float = 30,
    **options: Any,
) -> AbstractContextManager[Workspace]:
    """As `coagent.connect`, with the event loop in a thread of its own."""
    return _Connecting(_connect(url, workspace, agent, timeout, options))


class _Connecting:
    """Says what is missing, where Python's own error would not."""

    def __init__(self, block: AbstractContextManager[Workspace]) -> None:
        self._block = block

    def __enter__(self) -> Workspace:
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._block.__exit__(*error)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            "connect() gives a workspace in a block: `with coagent.sync.connect() as ws:`. "
            "To keep one open, use contextlib.ExitStack().enter_context()."
        )


@contextmanager
def _connect(
    url: Url, workspace: str | None, agent: str | None, timeout: float, options: dict[str, Any]
) -> Iterator[Workspace]:
    with start_blocking_portal(name="coagent") as portal:
        try:
            with portal.wrap_async_context_manager(
                coagent.connect(url, workspace, agent, timeout, **options)
            ) as ws:
                yield Workspace(ws)
        finally:
            portal.call(portal.stop, True)


def repair(url: Url = None, workspace: str | None = None, **options: Any) -> coagent.Repair:
    """As `coagent.repair`."""
    return anyio.run(partial(coagent.repair, url, workspace, **options))
