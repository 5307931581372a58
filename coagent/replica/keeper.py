"""What must go on while user code blocks the event loop: renewing leases, and saving the outbox."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from coagent.replica.outbox import Outbox
from coagent.replica.renewals import RESEND, Holding, Renewals, entries
from coagent_transports.protocol import Opener, Transport, TransportError

ROUND = 0.25
log = logging.getLogger("coagent")


class Keeper:
    """A thread with a connection of its own, which it opens only once the loop has been late."""

    def __init__(
        self, opener: Opener, renewals: Renewals, outbox: Outbox, identity: Callable[[], tuple[int, int]]
    ) -> None:
        self._opener, self._renewals, self._outbox = opener, renewals, outbox
        self._identity = identity  # the writer's id, and the last number that its replica has seen
        self._clock = asyncio.get_running_loop().time
        self._round = ROUND
        self._stirred = threading.Event()
        self._thread: threading.Thread | None = None
        self._transport: Transport | None = None
        self._stopped = self._warned = False

    def start(self, ttl: float = float("inf")) -> None:
        """Make sure that it runs, and often enough for that ttl."""
        if ttl / 8 < self._round:
            self._round = max(ttl / 8, 0.01)
            self._stirred.set()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="coagent-keeper", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._stirred.set()

    def tend_outbox(self) -> None:
        try:
            self._outbox.tend(self._clock())
        except OSError as error:
            if not self._warned:
                log.error("Unsent edits are in memory only, since the outbox cannot be written: %s", error)
            self._warned = True

    def _run(self) -> None:
        asyncio.run(self._keep())

    async def _keep(self) -> None:
        renewing: asyncio.Task[None] | None = None
        while not self._stopped:
            renewing = None if renewing is None or renewing.done() else renewing
            if self._transport or renewing:
                await asyncio.sleep(min(self._round, RESEND / 2))  # its connection needs a running loop
            else:
                self._stirred.wait(self._round)
                self._stirred.clear()
            self.tend_outbox()
            if renewing or self._stopped:
                continue
            if any(self._clock() > holding.due + holding.ttl / 8 for holding in self._holdings()):
                renewing = asyncio.create_task(self._try_to_renew())
            elif self._transport and not self._holdings():
                await self._disconnect()
        if renewing:
            renewing.cancel()
            await asyncio.wait([renewing])
        await self._disconnect()

    def _holdings(self) -> list[Holding]:
        return [*list(self._renewals.asked), *self._renewals.holdings()]

    async def _disconnect(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            await transport.close()

    async def _try_to_renew(self) -> None:
        with suppress(TransportError, TimeoutError):
            self._transport = self._transport or await self._opener()
            # Short, so that an append lost in an outage does not delay the first one after it.
            async with asyncio.timeout(5 * RESEND):
                await self._renew(self._transport)

    async def _renew(self, transport: Transport) -> None:
        now, holdings = self._clock(), self._holdings()
        writer, seen = self._identity()
        unseen_after = None if all(holding.ticket for holding in holdings) else seen
        for entry in entries(writer, holdings, now, unseen_after):
            await transport.append(entry)
        for holding in holdings:
            # The blocked loop cannot fold this. Stored before the lease could lapse, it has counted.
            if self._clock() < holding.confirmed + holding.ttl:
                holding.confirm(now)
            else:
                holding.due = max(holding.due, now + holding.ttl / 6)
