"""Asking for leases, keeping them, and letting them go."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, cast

from coagent.machine import wire
from coagent.machine.expiry import Release
from coagent.machine.state import Outcome, Refusal
from coagent.replica import renewals
from coagent.replica.renewals import Holding
from coagent_transports.protocol import TransportError

if TYPE_CHECKING:
    from coagent.replica.replica import Fence, Replica


class Holder:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.challenging: set[int] = set()  # others' tickets whose challenge is on its way

    async def hold(
        self, command: wire.AnyCommand, fence: Fence, ttl: float, *, renew: bool = True, patient: bool = False
    ) -> Holding | Refusal | None:
        """Submit a request for a lease. It is renewed from the start, and released if the caller goes."""
        replica = self._replica
        holding, gone = Holding(ttl, replica.loop.time()), False

        def settled(outcome: Outcome) -> None:
            replica.renewals.asked.pop(holding, None)
            if isinstance(outcome, int):
                holding.ticket = outcome
                if gone:
                    self.let_go(holding)
                elif replica.state.leases.find(outcome) is None:
                    holding.ended = True
                elif renew:
                    replica.renewals.keep(holding)

        future = replica.enqueue(wire.encode(wire.Call(command, fence)), patient, settled)
        if renew and replica.tuning.threads:
            replica.renewals.asked[holding] = None
            replica.keeper.start(ttl)
        try:
            outcome = await future
        except BaseException:
            gone = True
            replica.renewals.asked.pop(holding, None)
            if holding.ticket:
                self.let_go(holding)
            raise
        return holding if holding.ticket else cast(Refusal | None, outcome)

    def keep(self, holding: Holding) -> None:
        """Begin to renew a lease that is granted already."""
        replica = self._replica
        replica.renewals.keep(holding)
        if replica.tuning.threads:
            replica.keeper.start(holding.ttl)

    def let_go(self, holding: Holding) -> None:
        self._replica.renewals.drop(holding.ticket)
        if not holding.ended:
            holding.end()
            self._replica.post(Release(holding.ticket))

    def send_renewal(self, holdings: list[Holding], now: float) -> None:
        replica = self._replica

        async def send(entry: bytes) -> None:
            with suppress(TransportError):  # it is sent again until it is folded
                await replica.transport.append(entry)

        for entry in renewals.entries(replica.writer.id, holdings, now, None):
            replica.spawn(send(entry))
