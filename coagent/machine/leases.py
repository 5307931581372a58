"""Granting leases.

- A request names several things, and gets all of them or none. A name that ends in `/` covers those below.
- It waits for whatever overlaps it and is held or was asked for earlier.
- It passes an earlier waiter that is itself waiting for the caller. Waiting for a holder that is
  waiting for the caller is a cycle, and is refused.
- Claims share the table, for their tokens, but the board grants them.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from coagent.machine.command import Change, Command, Fold, Kind, check_room
from coagent.machine.state import LeaseKind, LeaseRow, Leases, Outcome, Refusal


def lease_key(kind: LeaseKind, name: str) -> str:
    """Runs have names of their own, none of which is a prefix."""
    return f"r{name}." if kind == "run" else f"n{name}"


def covering(leases: Leases, key: str) -> Iterator[LeaseRow]:
    """The leases, held or asked for, on `key` or on a prefix of it."""
    end = 0
    while end < len(key):
        end = key.find("/", end) + 1 or len(key)
        for ticket in leases.tickets.get(key[:end], ()):
            yield leases.rows[leases.tokens.get(ticket, ticket)]


def overlapping(leases: Leases, kind: LeaseKind, names: Iterable[str]) -> Iterator[tuple[str, LeaseRow]]:
    for name in names:
        key = lease_key(kind, name)
        for other in covering(leases, key):
            yield name, other
        if key.endswith("/"):
            first, last = bisect_left(leases.keys, key + "\0"), bisect_left(leases.keys, key[:-1] + "0")
            for below in leases.keys[first:last]:
                for ticket in leases.tickets[below]:
                    yield name, leases.rows[leases.tokens.get(ticket, ticket)]


def _stands_before(other: LeaseRow, lease: LeaseRow) -> bool:
    """For two that overlap."""
    if lease.owner and other.owner == lease.owner:
        return False
    return other.granted or (other.ticket < lease.ticket and other.ticket not in lease.passes)


def blockers(leases: Leases, lease: LeaseRow) -> Iterator[tuple[str, LeaseRow]]:
    return (pair for pair in overlapping(leases, lease.kind, lease.names) if _stands_before(pair[1], lease))


def is_fenced_by(lease: LeaseRow, fence: tuple[int, ...]) -> bool:
    return lease.token in fence or lease.owner in fence


def check_fence(leases: Leases, fence: Iterable[int]) -> Refusal | None:
    for token in fence:
        lease = leases.rows.get(token)
        if lease is None or not lease.granted:
            return Refusal("lost", token=token)
    return None


def _held_under(leases: Leases, fence: tuple[int, ...]) -> Iterator[LeaseRow]:
    for lease in filter(None, map(leases.rows.get, fence)):
        if lease.kind != "claim":  # nobody queues for a claim
            yield lease
        owned = (leases.find(ticket) for ticket in lease.owned or ())
        yield from (other for other in owned if other and other.granted)


def _waiting_for_caller(leases: Leases, fence: tuple[int, ...]) -> dict[int, tuple[str, ...]]:
    """By ticket: what the caller holds and all that waits for it, with the names along each chain."""
    queue = list(_held_under(leases, fence))
    paths = {lease.ticket: lease.names[:1] for lease in queue}
    for lease in queue:
        others = overlapping(leases, lease.kind, lease.names)
        behind = [other for _, other in others if not other.granted and _stands_before(lease, other)]
        for other in (*behind, *_held_under(leases, lease.within)):
            if other.ticket not in paths:
                paths[other.ticket] = (other.names[:1] if other.granted else ()) + paths[lease.ticket]
                queue.append(other)
    return paths


class Acquire(Command):
    """Gives the ticket. The lease may be granted already, or waiting."""

    kind: LeaseKind
    names: tuple[str, ...]
    ttl: float
    queue: bool = False
    owner: int = 0

    def _request(self, fold: Fold, paths: dict[int, tuple[str, ...]]) -> LeaseRow:
        ticket, leases = fold.state.counter + 1, fold.state.leases
        lease = LeaseRow(
            ticket, self.kind, self.names, fold.writer, fold.agent, self.ttl,
            fold.state.now + self.ttl, fold.time, ticket, granted=False, owner=self.owner,
        )  # fmt: skip
        if paths:
            waiting = (other.ticket for _, other in blockers(leases, lease) if not other.granted)
            lease.passes = tuple(ticket for ticket in waiting if ticket in paths)
        return lease

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        leases = fold.state.leases
        refusal = check_room("lease", len(leases.keys) + len(self.names))
        if refusal := refusal or check_fence(leases, [self.owner] if self.owner else []):
            return refusal
        paths = _waiting_for_caller(leases, fence)
        if self.queue and not paths:
            return None
        found = sorted(blockers(leases, self._request(fold, paths)), key=lambda pair: not pair[1].granted)
        for name, other in found:
            if other.ticket in paths and (self.queue or is_fenced_by(other, fence)):
                return Refusal("cycle", path=(*paths[other.ticket], name))
        if found and not self.queue:
            return Refusal("held", found[0][0], token=found[0][1].ticket)
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        leases = fold.state.leases
        lease = self._request(fold, _waiting_for_caller(leases, fence))
        ticket = fold.next_number()
        leases.rows[ticket] = lease
        for key in (lease_key(self.kind, name) for name in self.names):
            if key not in leases.tickets:
                insort(leases.keys, key)
            leases.tickets.setdefault(key, []).append(ticket)
        if self.owner:
            owner = leases.rows[self.owner]
            owner.owned = owner.owned or {}
            owner.owned[ticket] = None
        if next(blockers(leases, lease), None) is None:
            lease.granted = True
            _announce(fold, lease, "acquired")
            return ticket
        lease.within = fence
        return ticket


def remove(fold: Fold, lease: LeaseRow, action: str) -> None:
    """End a lease or a wait, with those that it owns, and grant what that frees."""
    leases = fold.state.leases
    if lease.owned:
        # Waiters go first, or ending the others would grant them.
        owned = [leases.rows[leases.tokens.get(ticket, ticket)] for ticket in lease.owned]
        for other in sorted(owned, key=lambda other: other.granted):
            remove(fold, other, action)
    del leases.rows[lease.token]
    fold.ended.append(lease.ticket)
    if lease.kind == "claim":
        return
    leases.tokens.pop(lease.ticket, None)
    if lease.owner and (siblings := leases.rows[lease.owner].owned):
        del siblings[lease.ticket]
    for key in (lease_key(lease.kind, name) for name in lease.names):
        leases.tickets[key].remove(lease.ticket)
        if not leases.tickets[key]:
            del leases.tickets[key], leases.keys[bisect_left(leases.keys, key)]
    _announce(fold, lease, action if lease.granted else "withdrawn")
    waiting = {other.ticket for _, other in overlapping(leases, lease.kind, lease.names) if not other.granted}
    for ticket in sorted(waiting):
        if next(blockers(leases, leases.rows[ticket]), None) is None:
            _grant(fold, leases.rows.pop(ticket))


def _grant(fold: Fold, lease: LeaseRow) -> None:
    # A new token, since a later request may have passed this one and tokens must rise with each holder.
    leases = fold.state.leases
    lease.within = lease.passes = ()
    fold.granted.append(lease.ticket)
    lease.granted, lease.started = True, fold.time
    lease.token = leases.tokens[lease.ticket] = fold.next_number()
    leases.rows[lease.token] = lease
    _announce(fold, lease, "acquired")


def _announce(fold: Fold, lease: LeaseRow, action: str) -> None:
    fold.changes += [Change(_kind(lease), name, action, lease.agent) for name in lease.names]


def _kind(lease: LeaseRow) -> Kind:
    return "run" if lease.kind == "run" else "lease"
