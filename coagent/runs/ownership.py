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

# "if_dead" takes over from an owner that has crashed, and raises `LeaseHeld` once one shows that it lives.
Wait = float | Literal["if_dead"] | None


class Ownership:
    def __init__(self, replica: Replica, id: str, ttl: float, wait: Wait, claim: int) -> None:
        self._replica, self._id, self._claim = replica, id, claim
        self._ttl, self._wait = check_ttl(ttl), wait if wait == "if_dead" else check_wait(wait)
        self._holding: Holding | None = None
        self.token = 0

    async def take(self) -> Holding:
        if self._holding:
            raise InvalidState(f"Run {self._id!r} is entered already.")
        replica, wait = self._replica, self._wait
        request = Own("run", (self._id,), self._ttl, False, self._claim, replica.random.randbytes(16))
        fence = fences.current(replica, self._claim or None)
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
            if (left := expires - replica.log_time()) <= 0:
                break
            await replica.changed(None, left)
        return False

    async def give_up(self, end: RunEnd | None, error: str | None) -> None:
        replica, holding, self._holding = self._replica, self._holding, None
        assert holding
        holding.ending = True
        command = EndPass(self.token, end, error)
        if self._claim:
            replica.post(command)  # it shares an entry with the end of the claim, which tells of any loss
            return
        try:
            await decide(replica, command, ())
        except CoagentError:
            replica.post(command)
            if error is None:
                raise
        finally:
            replica.let_go(holding)

    def abandon(self) -> None:
        holding, self._holding = self._holding, None
        if holding:
            self._replica.let_go(holding)
