"""A workspace: everything that one connection offers."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from coagent import checks, copies, events, fences, limits
from coagent.artifacts import Artifacts
from coagent.board.board import Board
from coagent.decisions import decide
from coagent.documents import Case
from coagent.errors import InvalidValue
from coagent.fences import FenceArgument
from coagent.leases import Lease, LeaseInfo, list_leases
from coagent.machine.documents import document_name
from coagent.machine.records import DeleteRecord
from coagent.machine.retention import Deletable, Delete, Prune
from coagent.machine.state import Status
from coagent.machine.wire import FORMAT
from coagent.records import Records
from coagent.replica.replica import Replica
from coagent.replica.stored import file_path
from coagent.runs.ownership import Wait
from coagent.runs.run import Run
from coagent.runs.runs import Runs
from coagent.threads import Thread
from coagent.transactions import Transaction

if TYPE_CHECKING:
    from coagent.context import Context


@dataclass(frozen=True)
class Overview:
    tasks: dict[Status, int]
    records: int
    cases: int
    artifacts: int
    threads: int
    runs: int
    leases: int
    agents: list[str]  # of the connections that have been active lately
    position: int
    snapshot: int | None  # its position
    format: int


RECENTLY = 60.0


def _unwrapped(items: Iterable[Any]) -> list[Any]:
    """The sync API's handles stand for async ones."""
    many = isinstance(items, Iterable) and not isinstance(items, str | dict)
    return [getattr(item, "_inner", item) for item in (items if many else [items])]


class Workspace:
    name: str
    agent: str
    board: Board
    records: Records
    runs: Runs
    artifacts: Artifacts

    def __init__(self, replica: Replica, name: str) -> None:
        self._replica = replica
        self.name, self.agent = name, replica.agent
        self.board, self.records = Board(replica), Records(replica)
        self.runs, self.artifacts = Runs(replica), Artifacts(replica)
        self._assembler: Any = None
        replica.workspace = self

    def __repr__(self) -> str:
        return f"Workspace(name={self.name!r}, agent={self.agent!r})"

    async def flush(self) -> None:
        """Wait until this connection's merged writes are in the log."""
        await self._replica.reads.flush()

    async def refresh(self) -> None:
        """Flush, then see everything that is committed."""
        await self._replica.reads.flush()
        await self._replica.reads.catch_up()
        await self._replica.shelf.catch_up()

    async def case(self, name: str, *, fresh: bool = True) -> Case:
        """A new handle on a case file, up to date if the log is in reach. It has read nothing yet."""
        name = checks.name(name, "A case's name")
        await self._replica.reads.catch_up_if_in_reach(fresh)
        return Case(await self._replica.shelf.open(document_name("case", name), name))

    async def cases(self, prefix: str = "", *, fresh: bool = True) -> list[str]:
        """The names of the case files, sorted."""
        start = document_name("case", checks.text(prefix, "prefix", limits.NAME_CHARACTERS))
        await self._replica.reads.catch_up(fresh)
        return sorted(
            name.partition(":")[2] for name in self._replica.state.documents if name.startswith(start)
        )

    async def thread(self, name: str) -> Thread:
        """It comes to exist with its first message."""
        self._replica.check()
        return Thread(self._replica, name)

    async def threads(self, prefix: str = "", *, fresh: bool = True) -> list[str]:
        """The names of the threads, sorted."""
        prefix = checks.text(prefix, "prefix", limits.NAME_CHARACTERS)
        await self._replica.reads.catch_up(fresh)
        return sorted(name for name in self._replica.state.threads if name.startswith(prefix))

    def run(self, id: str, *, ttl: float = 10, wait: Wait = "if_dead") -> Run:
        """A durable run, for a `with` block. It has one owner at a time.

        By default this takes over from an owner that has crashed, within `ttl` and a short grace, and
        raises `LeaseHeld` once an owner shows that it is alive. `wait` in seconds, or None, queues instead.
        """
        return Run(self._replica, id, ttl, wait)

    async def context(
        self,
        /,
        query: str,
        *,
        sources: Iterable[Any] = (),
        pinned: Iterable[Any] = (),
        system: str | None = None,
        budget: int = 2000,
        count_tokens: Callable[[str], int] | None = None,
        **options: Any,
    ) -> Context:
        """What is still true and what matters for `query`, within `budget` tokens."""
        from coagent.context import assembler_for  # built on the public API

        self._assembler = self._assembler or assembler_for(self)
        context: Context = await self._assembler(
            query,
            sources=_unwrapped(sources),
            pinned=_unwrapped(pinned),
            system=system,
            budget=budget,
            count_tokens=count_tokens,
            **options,
        )
        return context

    def transaction(self, *, fence: FenceArgument = None) -> Transaction:
        return Transaction(self._replica, fence)

    def lease(
        self, *names: str, ttl: float = 30, wait: float | None = None, fence: FenceArgument = None
    ) -> Lease:
        """All of the names or none, first come first served. A name that ends in `/` covers those below."""
        return Lease(self._replica, names, ttl, wait, fence)

    async def leases(self, *, fresh: bool = True) -> list[LeaseInfo]:
        """Who holds what, and who waits."""
        await self._replica.reads.catch_up(fresh)
        return list_leases(self._replica)

    @property
    def cursor(self) -> int:
        """Of the last change that this replica has seen. Take it before a read, to watch from there."""
        return self._replica.state.cursor

    def watch(self, after: int | None = None) -> AsyncGenerator[events.Event, None]:
        """Every change after that cursor, in order. None means `ws.cursor` now, and 0 the very first."""
        return events.watch(
            self._replica, self.cursor if after is None else checks.integer(after, "after", minimum=0)
        )

    async def overview(self, *, fresh: bool = True) -> Overview:
        tasks, state = await self.board.counts(fresh=fresh), self._replica.state
        agents = sorted(
            {writer.agent for writer in state.writers.values() if writer.seen > state.now - RECENTLY}
        )
        cases = sum(name.startswith("case:") for name in state.documents)
        leases = sum(lease.granted and lease.kind == "lease" for lease in state.leases.rows.values())
        snapshot = state.upkeep.snapshots[-1].position if state.upkeep.snapshots else None
        sizes = len(state.artifacts), len(state.threads), len(state.runs)
        return Overview(
            tasks, len(state.records), cases, *sizes, leases, agents, state.position, snapshot, FORMAT
        )

    async def prune(self, *, older_than: float, fence: FenceArgument = None) -> int:
        """Delete what has been finished or superseded for that many seconds, and return how many."""
        command = Prune(checks.duration(older_than, "older_than", zero=True))
        count = await decide(self._replica, command, fences.current(self._replica, fence))
        assert isinstance(count, int)
        return count

    async def delete(
        self, kind: Deletable | Literal["record"], name: str, *, fence: FenceArgument = None
    ) -> None:
        """Erase one object, whatever its version. `compact` then takes it out of the store at once."""
        if kind not in (kinds := ("record", *get_args(Deletable))):
            raise InvalidValue(f"kind must be one of {', '.join(kinds)}, not {kind!r}.")
        name = checks.name(name, "name")
        command = DeleteRecord(name, None) if kind == "record" else Delete(kind, name)
        await decide(self._replica, command, fences.current(self._replica, fence))

    async def compact(self) -> None:
        """Do now what happens by itself as the log grows. Afterwards nothing deleted is left in the store."""
        await self._replica.compactor.compact_fully()

    async def export(self, path: str | os.PathLike[str]) -> None:
        """Write a consistent copy to a new file, which `connect(path)` opens."""
        await copies.export(self._replica, file_path(path), self.name)

    async def restore(self, path: str | os.PathLike[str], *, workspace: str = "default") -> None:
        """Fill this empty workspace from an export, or from a workspace in any file of ours."""
        await copies.restore(self._replica, file_path(path), checks.name(workspace, "workspace"))
