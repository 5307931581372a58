"""Getting what others hold: waiting in the queue, and challenging holders that are overdue."""

from collections.abc import Iterable
from itertools import islice

from coagent.errors import CoagentError, Unavailable
from coagent.machine.expiry import Challenge, open_to_challenge, renewed_as
from coagent.machine.leases import Acquire, blockers
from coagent.machine.state import LeaseRow, Refusal
from coagent.refusals import error_for, held_error
from coagent.replica.faults import out_of_reach
from coagent.replica.renewals import Holding
from coagent.replica.replica import Fence, Replica

TURN_TTL = 2.0  # a turn is a lease that a write takes by itself, for a moment, after losing a race
LOOK_AGAIN = 0.02  # while a challenge is on its way
BLOCKERS_WATCHED = 16  # those further ahead are watched by the waiters behind them


def challenge(replica: Replica, leases: Iterable[LeaseRow]) -> float | None:
    """Challenge those that are open to it. Gives the seconds until it is worth doing again."""
    state, now = replica.state, replica.clock.log_time()
    opens = {row.ticket: open_to_challenge(row) for row in (renewed_as(state, lease) for lease in leases)}
    due = [ticket for ticket, time in opens.items() if time <= now]
    if not due:
        return min(opens.values()) - now if opens else None
    if tickets := tuple(
        t for t in due if t not in replica.holder.challenging and t not in replica.renewals.held
    ):
        replica.holder.challenging.update(tickets)
        replica.post(Challenge(tickets), lambda _: replica.holder.challenging.difference_update(tickets))
    return LOOK_AGAIN


async def sit_out(replica: Replica, tickets: list[int]) -> bool:
    """Wait out the grace of those that are overdue. True once one has ended; False if all are alive."""
    deadline = replica.loop.time() + replica.timeout
    while True:
        state, now = replica.state, replica.clock.log_time()
        leases = [lease for ticket in tickets if (lease := state.leases.find(ticket))]
        if len(leases) < len(tickets):
            return True
        overdue = [lease for lease in leases if renewed_as(state, lease).expires <= now]
        if not overdue:
            return False
        if replica.loop.time() > deadline and replica.holder.challenging:
            raise Unavailable(f"{out_of_reach(replica.timeout, replica.writer.trouble)} Nothing was written.")
        await replica.changed(None, challenge(replica, overdue))


async def acquire(
    replica: Replica, request: Acquire, wait: float | None, fence: Fence
) -> tuple[Holding, int]:
    """Gives the holding and its token. With an `owner`, the lease lives and ends with that claim."""
    deadline = None if wait is None else replica.loop.time() + wait
    request.queue = wait != 0
    while True:
        answer = await replica.holder.hold(request, fence, request.ttl, renew=not request.owner)
        if isinstance(answer, Holding):
            try:
                if token := await _wait_for_grant(replica, answer, deadline):
                    return answer, token
            except BaseException:
                replica.holder.let_go(answer)
                raise
            continue  # our place lapsed while we were paused
        assert isinstance(answer, Refusal)
        if answer.reason == "held":
            if await sit_out(replica, [answer.token]):
                continue
            if is_turn(replica, answer):
                request.queue, deadline = True, replica.loop.time() + TURN_TTL
                continue
        raise await error_for(replica, answer)


async def take_turn(
    replica: Replica, keys: tuple[str, ...], wait: float | None, fence: Fence
) -> tuple[Holding, int]:
    return await acquire(replica, Acquire("turn", keys, TURN_TTL), wait, fence)


def is_turn(replica: Replica, refusal: Refusal) -> bool:
    lease = replica.state.leases.find(refusal.token)
    return lease is not None and lease.kind == "turn"


async def _wait_for_grant(replica: Replica, holding: Holding, deadline: float | None) -> int | None:
    while lease := replica.state.leases.find(holding.ticket):
        if lease.granted:
            return lease.token
        ahead = list(islice(blockers(replica.state.leases, lease), BLOCKERS_WATCHED))
        # No longer than a second, since a nested request may pass us with a shorter ttl.
        seconds = min(challenge(replica, (other for _, other in ahead)) or 1.0, 1.0)
        if deadline is not None:
            if (left := deadline - replica.loop.time()) > 0:
                seconds = min(seconds, left)
            else:
                name, holder = min(ahead, key=lambda pair: not pair[1].granted)
                if not await sit_out(replica, [holder.ticket]):
                    raise _still_waiting(replica, lease, name, holder)
                continue
        await replica.changed(lease.ticket, seconds)
    return None


def _still_waiting(replica: Replica, waiter: LeaseRow, name: str, holder: LeaseRow) -> CoagentError:
    if waiter.kind == holder.kind == "turn":  # nobody has taken a lease, so this is a timeout
        return Unavailable(f"{holder.agent!r} is still updating {name!r}. Nothing was written.")
    return held_error(replica, name, holder)
