"""Taking and giving up the lease that makes one process a run's owner."""

from typing import Literal

from coagent import contention, fences
from coagent.decisions import decide
from coagent.errors import CoagentError, InvalidState, LeaseHeld
from coagent.leases import check_ttl, check_wait
from coagent.machine.expiry import renewed_as
from coagent.machine.runs import EndPass, Own, owner_of
from coagent.machine.state import RunEnd
from coagent.replica.renewals import Holding
from coagent.replica.replica import Replica
from coagent.runs.passes import Pass

# "if_dead" takes over from an owner that has crashed, and raises `LeaseHeld` once one shows that it lives.
Wait = float | Literal["if_dead"] | None


class Ownership:
    def __init__(self, replica: Replica, id: str, ttl: float, wait: Wait, claim: int | None) -> None:
        self._replica, self._id, self._claim = replica, id, claim
        self._ttl, self._wait = check_ttl(ttl), wait if wait == "if_dead" else check_wait(wait)
        self._holding: Holding | None = None
        self.token = 0

    async def take(self) -> Holding:
        if self._holding:
            raise InvalidState(f"Run {self._id!r} is entered already.")
        replica, wait = self._replica, self._wait
        request = Own(
            "run", (self._id,), self._ttl, seed=replica.random.randbytes(16), of_task=bool(self._claim)
        )
        fence = fences.current(replica, self._claim)
        while not self._holding:
            try:
                self._holding, self.token = await contention.acquire(
                    replica, request, 0 if isinstance(wait, str) else wait, fence
                )
            except LeaseHeld:
                if wait != "if_dead" or await self._owner_shows_life():
                    raise
        return self._holding

    async def _owner_shows_life(self) -> bool:
        replica = self._replica
        owner = owner_of(replica.state, self._id)
        if owner is None:
            return False
        expires, recorded = (
            renewed_as(replica.state, owner).expires,
            len(replica.state.runs[self._id].journal),
        )
        while (now := owner_of(replica.state, self._id)) and now.token == owner.token:
            renewed = renewed_as(replica.state, now).expires > expires
            if renewed or len(replica.state.runs[self._id].journal) > recorded:
                return True
            if (left := expires - replica.clock.log_time()) <= 0:
                break
            await replica.changed(None, left)
        return False

    async def give_up(self, end: RunEnd | None, error: str | None, current: Pass) -> None:
        replica, holding = self._replica, self._holding
        if holding is None:
            return  # it went with its claim
        holding.ending = True
        command = EndPass(self.token, end, error, release=not current.calls)
        try:
            if self._claim:
                replica.post(command)  # it shares an entry with the end of the claim, which tells of any loss
            else:
                await decide(replica, command, ())
        except CoagentError:
            replica.post(command)
            if error is None:
                raise
        finally:
            if self._claim and command.release:
                replica.renewals.drop(holding.ticket)
                holding.ended = True
            self.abandon(current)

    def abandon(self, current: Pass | None = None) -> None:
        """An effect's thread cannot be stopped, so the next owner waits for it to end."""
        replica, holding, self._holding = self._replica, self._holding, None
        if holding is None:
            return
        holding.ending = True
        if current and current.calls:
            replica.spawn(current.until_calls_end()).add_done_callback(
                lambda _: replica.holder.let_go(holding)
            )
        else:
            replica.holder.let_go(holding)
