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


def blockers(leases: Leases, lease: LeaseRow) -> Iterator[tuple[str, LeaseRow]]:
    for name, other in overlapping(leases, lease.kind, lease.names):
        same_claim = lease.owner and other.owner == lease.owner and lease.kind == "lease"
        ahead = other.granted or (other.ticket < lease.ticket and other.ticket not in lease.passes)
        if ahead and not same_claim:
            yield name, other


def is_fenced_by(lease: LeaseRow, fence: tuple[int, ...]) -> bool:
    return lease.token in fence or lease.owner in fence


def check_fence(leases: Leases, fence: Iterable[int]) -> Refusal | None:
    for token in fence:
        lease = leases.rows.get(token)
        if lease is None or not lease.granted:
            return Refusal("lost", token=token)
    return None


def _path_to_caller(leases: Leases, start: LeaseRow, fence: tuple[int, ...]) -> tuple[str, ...] | None:
    """The names along a chain of waits from `start` to something that the caller holds."""
    stack, seen = [(start, start.names[:1])], {start.ticket}
    while stack:
        lease, path = stack.pop()
        if not lease.granted:
            waits_for = [other for _, other in blockers(leases, lease)]
        elif is_fenced_by(lease, fence):
            return path
        else:
            holder = leases.rows[lease.owner or lease.token]
            waits_for = [leases.rows[ticket] for ticket in (*(lease.nested or ()), *(holder.nested or ()))]
        for other in waits_for:
            if other.ticket not in seen:
                seen.add(other.ticket)
                stack.append((other, path + other.names[:1] if other.granted else path))
    return None


class Acquire(Command):
    """Gives the ticket. The lease may be granted already, or waiting."""

    kind: LeaseKind
    names: tuple[str, ...]
    ttl: float
    queue: bool = False
    owner: int = 0

    def _request(self, fold: Fold, fence: tuple[int, ...]) -> LeaseRow:
        ticket, leases = fold.state.counter + 1, fold.state.leases
        lease = LeaseRow(
            ticket, self.kind, self.names, fold.writer, fold.agent, self.ttl,
            fold.state.now + self.ttl, fold.time, ticket, granted=False, owner=self.owner,
        )  # fmt: skip
        if fence:
            waiting = (other for _, other in blockers(leases, lease) if not other.granted)
            lease.passes = tuple(other.ticket for other in waiting if _path_to_caller(leases, other, fence))
        return lease

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        leases = fold.state.leases
        refusal = check_room("lease", len(leases.keys) + len(self.names))
        if refusal := refusal or check_fence(leases, [self.owner] if self.owner else []):
            return refusal
        if self.queue and not fence:
            return None
        found = sorted(blockers(leases, self._request(fold, fence)), key=lambda pair: not pair[1].granted)
        for name, other in found if fence else ():
            path = _path_to_caller(leases, other, fence)
            if path and (self.queue or is_fenced_by(other, fence)):
                return Refusal("cycle", path=(*path, name))
        if found and not self.queue:
            return Refusal("held", found[0][0], token=found[0][1].ticket)
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        leases, lease = fold.state.leases, self._request(fold, fence)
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
        for token in fence:
            outer = leases.rows[token]
            outer.nested = outer.nested or {}
            outer.nested[ticket] = None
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
    _stop_waiting(leases, lease)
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
    _stop_waiting(leases, lease)
    lease.granted, lease.started = True, fold.time
    lease.token = leases.tokens[lease.ticket] = fold.next_number()
    leases.rows[lease.token] = lease
    _announce(fold, lease, "acquired")


def _stop_waiting(leases: Leases, lease: LeaseRow) -> None:
    for token in lease.within:
        if (outer := leases.rows.get(token)) and outer.nested:
            outer.nested.pop(lease.ticket, None)
    lease.within = lease.passes = ()


def _announce(fold: Fold, lease: LeaseRow, action: str) -> None:
    fold.changes += [Change(topic(lease), name, action, lease.agent) for name in lease.names]


def topic(lease: LeaseRow) -> Kind:
    return "run" if lease.kind == "run" else "lease"
