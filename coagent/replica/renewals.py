"""Renewing the leases that have a live handle, and telling a handle when its lease has ended."""

import asyncio
import weakref
from collections.abc import Callable, Iterator

from coagent.machine import wire
from coagent.machine.state import State
from coagent.replica.faults import NEVER

RESEND = 0.2  # well inside a challenge's grace
TICKETS_PER_ENTRY = 4096


class Holding:
    """A lease, or a place in the queue for one. It is renewed only while something refers to it."""

    __slots__ = ("__weakref__", "cleanup", "confirmed", "due", "ended", "ending", "on_end", "ticket", "ttl")

    def __init__(self, ttl: float, now: float) -> None:
        self.ticket = 0  # until the request is folded
        self.ttl = ttl
        self.confirmed = now  # when the last renewal that is known to count was sent
        self.due = now + ttl / 3
        self.ended = False
        self.ending = False  # its holder is ending it, and needs no interruption
        self.on_end: Callable[[], None] | None = None  # interrupts the block under it
        self.cleanup: Callable[[], None] | None = None  # gives up what is of no use without it

    def end(self) -> None:
        self.ended = True
        listeners, self.on_end, self.cleanup = (self.on_end, self.cleanup), None, None
        for listener in filter(None, listeners):
            listener()

    def confirm(self, sent: float) -> None:
        self.confirmed = max(self.confirmed, sent)
        self.due = max(self.due, sent + self.ttl / 3)


class Renewals:
    def __init__(self, send: Callable[[list[Holding], float], None]) -> None:
        self._send, self._loop = send, asyncio.get_running_loop()
        self.held: dict[int, weakref.ref[Holding]] = {}
        self.asked: dict[Holding, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due = NEVER

    def holdings(self) -> list[Holding]:
        """Safe from any thread."""
        return [holding for ref in list(self.held.values()) if (holding := ref())]

    def find(self, ticket: int) -> Holding | None:
        ref = self.held.get(ticket)
        return ref() if ref else None

    def keep(self, holding: Holding) -> None:
        self.held[holding.ticket] = weakref.ref(holding)
        if holding.due < self._due:
            self._schedule(holding.due)

    def drop(self, ticket: int) -> None:
        self.held.pop(ticket, None)

    def end(self, ticket: int) -> None:
        if (ref := self.held.pop(ticket, None)) and (holding := ref()):
            holding.end()

    def challenged(self, ticket: int) -> None:
        """Our own clock may see no reason to renew, if the store's has jumped."""
        if holding := self.find(ticket):
            holding.due = self._loop.time()
            self._schedule(holding.due)

    def renewed(self, renewal: wire.Renew) -> None:
        for ticket in renewal.tickets:
            if holding := self.find(ticket):
                holding.confirm(renewal.sent)

    def review(self, state: State) -> None:
        """After entries that were never seen."""
        for ticket in list(self.held):
            lease = state.leases.find(ticket)
            if lease is None:
                self.end(ticket)
            elif lease.challenged is not None:
                self.challenged(ticket)

    def stop(self) -> None:
        self._schedule(NEVER)
        for ticket in list(self.held):
            self.end(ticket)

    def _schedule(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._due = due
        self._timer = None if due == NEVER else self._loop.call_at(due, self._renew)

    def _renew(self) -> None:
        now, holdings = self._loop.time(), self.holdings()
        for ticket in [ticket for ticket, ref in self.held.items() if ref() is None]:
            del self.held[ticket]
        if any(holding.due <= max(now, self._due) for holding in holdings):
            for holding in holdings:
                holding.due = max(holding.due, now + min(RESEND, holding.ttl / 6))
            self._send(holdings, now)
        self._schedule(min((holding.due for holding in holdings), default=NEVER))


def entries(writer: int, holdings: list[Holding], sent: float, unseen_after: int | None) -> Iterator[bytes]:
    tickets = tuple(holding.ticket for holding in holdings if holding.ticket)
    for start in range(0, max(len(tickets), 1), TICKETS_PER_ENTRY):
        yield wire.frame(wire.Renew(writer, sent, tickets[start : start + TICKETS_PER_ENTRY], unseen_after))
