"""Keeping and ending leases.

Being overdue ends nothing. Someone who wants the lease challenges it, which starts a grace that only
a renewal cancels, and challenges again to end it. So after an outage a live holder keeps what it had.
"""

from collections.abc import Iterable

from coagent.machine import claims, leases
from coagent.machine.command import Change, Command, Fold
from coagent.machine.state import LeaseRow, Outcome, Refusal, State

LONGEST_GRACE = 2.0
# A challenge that is not followed up in this time starts again: the log may have been down meanwhile.
FOLLOW_UP = 2.0


def grace(lease: LeaseRow) -> float:
    return min(LONGEST_GRACE, lease.ttl)


def renewed_as(state: State, lease: LeaseRow) -> LeaseRow:
    """The lease whose renewals keep this one."""
    return state.leases.rows[lease.owner] if lease.owner else lease


def open_to_challenge(lease: LeaseRow) -> float:
    """The log time from which a challenge does something."""
    return lease.expires if lease.challenged is None else lease.challenged + grace(lease)


def renew(state: State, tickets: Iterable[int]) -> None:
    for ticket in tickets:
        if lease := state.leases.find(ticket):
            lease.expires, lease.challenged = state.now + lease.ttl, None


def release(fold: Fold, lease: LeaseRow) -> None:
    if lease.kind == "claim":
        claims.give_back(fold, lease)
    else:
        leases.remove(fold, lease, "released")


class Extend(Command):
    """A renewal whose caller waits for the answer."""

    token: int
    ttl: float | None = None

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return leases.check_fence(fold.state.leases, [self.token])

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        lease = fold.state.leases.rows[self.token]
        if self.ttl is not None and self.ttl != lease.ttl:
            lease.ttl = self.ttl
            if lease.kind == "claim":  # idle workers sleep until the old expiry
                fold.changes.append(Change("task", lease.names[0], "renewed"))
        renew(fold.state, [self.token])
        return None


class Release(Command):
    """Gives up a lease, a place in the queue, or a claim at no cost to the task."""

    ticket: int

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        lease = fold.state.leases.find(self.ticket)
        if lease is None:
            return Refusal("lost", token=self.ticket)
        release(fold, lease)
        return None


class Challenge(Command):
    tickets: tuple[int, ...]

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        for ticket in self.tickets:
            lease = state.leases.find(ticket)
            if lease is None or lease.owner or state.now < (opened := open_to_challenge(lease)):
                continue
            if lease.challenged is None or state.now > opened + FOLLOW_UP:
                lease.challenged = state.now
                fold.challenged.append(lease.ticket)
            elif lease.kind == "claim":
                claims.fail(fold, lease, "lost", f"{lease.agent} stopped renewing its claim")
            else:
                leases.remove(fold, lease, "expired")
        return None
