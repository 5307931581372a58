"""Leases on names."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from types import TracebackType
from typing import Self

from coagent import checks, contention, fences, limits
from coagent.blocks import AsyncBlock
from coagent.decisions import decide
from coagent.errors import CoagentError, Indeterminate, InvalidState, InvalidValue, LeaseLost, LimitExceeded
from coagent.machine.expiry import Extend, Release, renewed_as
from coagent.machine.leases import Acquire
from coagent.machine.state import LeaseKind, Refusal
from coagent.replica.faults import out_of_reach
from coagent.replica.renewals import Holding
from coagent.replica.replica import Replica


@dataclass(frozen=True, slots=True)
class LeaseInfo:
    """A lease, a claim, or a place in the queue for a lease."""

    names: tuple[str, ...]
    kind: LeaseKind
    holder: str
    token: int | None  # None while it waits
    expires: datetime
    task: str | None  # the task whose claim it is, or ends with


def list_leases(replica: Replica) -> list[LeaseInfo]:
    found = []
    for lease in replica.state.leases.rows.values():
        keeper = renewed_as(replica.state, lease)
        token = lease.token if lease.granted else None
        task = keeper.names[0] if keeper.kind == "claim" else None
        found.append(
            LeaseInfo(lease.names, lease.kind, lease.agent, token, replica.clock.moment(keeper.expires), task)
        )
    return found


def check_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > limits.LEASE_NAMES:
        raise LimitExceeded(f"A lease has at most {limits.LEASE_NAMES:,} names. Lease a prefix instead.")
    if len(names) == 1 and isinstance(names[0], list | tuple | set):
        raise InvalidValue("Pass the names one by one: lease('a', 'b'), or lease(*names).")
    if not names:
        raise InvalidValue("A lease needs at least one name.")
    return checks.names(names, "A lease's name")


def check_ttl(ttl: float) -> float:
    seconds = checks.duration(ttl, "ttl")
    if seconds < limits.SHORTEST_TTL:
        raise InvalidValue(
            f"ttl is in seconds, and must be at least {limits.SHORTEST_TTL} to be renewed in time."
        )
    return seconds


def check_wait(wait: float | None, what: str = "wait") -> float | None:
    return None if wait is None else checks.duration(wait, what, zero=True)


async def release(replica: Replica, holding: Holding) -> bool:
    """Whether the lease was still ours. If the log does not answer, the release stays on its way."""
    holding.ending = True
    replica.renewals.drop(holding.ticket)
    if holding.ended:
        return False
    holding.ended = True
    try:
        return not isinstance(await replica.submit(Release(holding.ticket)), Refusal)
    except BaseException:
        replica.post(Release(holding.ticket))
        raise


class Lease(AsyncBlock):
    """Exclusive use of some names, for the length of an `async with` block."""

    def __init__(
        self,
        replica: Replica,
        names: tuple[str, ...],
        ttl: float,
        wait: float | None,
        fence: fences.FenceArgument,
    ) -> None:
        self._replica, self._wait, self._fence = replica, check_wait(wait), fence
        self.names, self.ttl = check_names(names), check_ttl(ttl)
        self._holding: Holding | None = None
        self._token = 0

    def __repr__(self) -> str:
        return f"Lease(names={self.names!r}, token={self._token})"

    @property
    def token(self) -> int:
        """Higher than that of every earlier holder. Hand it to whatever the lease guards."""
        if not self._token:
            raise InvalidState("This lease has not been acquired. Use it in a `with` block.")
        return self._token

    @property
    def lost(self) -> bool:
        """For code that cannot be cancelled, to look at before it touches what the lease guards."""
        holding = self._holding
        return not holding or holding.ended or self._replica.loop.time() >= holding.confirmed + self.ttl

    async def __aenter__(self) -> Self:
        if self._holding:
            raise InvalidState("This lease is in use. Call ws.lease() for each block.")
        replica = self._replica
        fence = fences.current(replica, self._fence)
        holding, token = await contention.acquire(
            replica, Acquire("lease", self.names, self.ttl), self._wait, fence
        )
        try:
            while (now := replica.loop.time()) > holding.confirmed + self.ttl * 0.75:
                await decide(replica, Extend(token), ())  # the grant was slow, and little of its ttl is sure
                holding.confirm(now)
        except BaseException:
            replica.holder.let_go(holding)
            raise
        self._holding, self._token = holding, token
        self._block = fences.Block(replica, holding, token)
        self._watch(holding)
        return self

    def _watch(self, holding: Holding) -> None:
        """It may guard something outside, so the block stops by our own clock even when cut off."""
        replica, deadline = self._replica, holding.confirmed + self.ttl
        self._timer: asyncio.TimerHandle | None = None
        if replica.loop.time() < deadline:
            self._timer = replica.loop.call_at(deadline, self._watch, holding)
        else:
            replica.holder.let_go(holding)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        replica, holding = self._replica, self._holding
        assert holding
        interrupted = self._block.leave(error)
        self._holding = None
        if self._timer:
            self._timer.cancel()
        if error is None or interrupted:
            replica.check()
            if not await self._release(holding):
                why = " (the log was out of reach)" if replica.writer.trouble else ""
                raise LeaseLost(self._token, f"lease on {self.names[0]!r}", why) from None
        elif isinstance(error, Exception):
            with suppress(CoagentError):
                await release(replica, holding)
        else:
            replica.holder.let_go(holding)

    async def _release(self, holding: Holding) -> bool:
        replica = self._replica
        try:
            return await release(replica, holding)
        except CoagentError:
            replica.check()
            cause = out_of_reach(replica.timeout, replica.writer.trouble)
            raise Indeterminate(
                f"{cause} The block ran to its end; the release is still on its way."
            ) from None
