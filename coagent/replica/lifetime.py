"""Opening and closing a replica."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakSet

import anyio

from coagent.errors import CoagentError, Indeterminate, InvalidState, StoreFull, Unavailable
from coagent.machine.writers import Leave
from coagent.replica.faults import NEVER, explain
from coagent.replica.replica import Replica
from coagent.replica.tuning import Tuning
from coagent_transports.protocol import Opener, TransportError

GOODBYE = 2.0  # how long a close waits when it need not, or has been cancelled
CLOSED = "This connection is closed. Use a workspace inside its `with` block."
FORKED = "A workspace cannot be used across fork(). Connect again in the child process."
_open: WeakSet[Replica] = WeakSet()


def _disown_in_child() -> None:
    """The child has none of the parent's threads, so nothing would send what it wrote."""
    for replica in _open:
        replica.failure, replica.is_inherited = InvalidState(FORKED), True
        replica.outbox.disown()
    _open.clear()


os.register_at_fork(after_in_child=_disown_in_child)


@asynccontextmanager
async def open_replica(
    opener: Opener, agent: str, timeout: float, tuning: Tuning, file: str = ""
) -> AsyncIterator[Replica]:
    try:
        transport = await opener()
    except TransportError as error:
        raise explain(error) from None
    replica = Replica(transport, opener, agent, timeout, tuning)
    _open.add(replica)
    try:
        await _start(replica, file)
        try:
            yield replica
        except BaseException as error:
            # The user's own exception matters more, and the outbox keeps what could not be sent.
            with anyio.CancelScope(shield=True):
                try:
                    await _finish(
                        replica, hurry=replica.writer.is_cut_off or not isinstance(error, Exception)
                    )
                except CoagentError as unsent:
                    logging.getLogger("coagent").warning("%s", unsent)
            raise
        await _finish(replica, hurry=False)
    finally:
        with anyio.CancelScope(shield=True):
            await _shut_down(replica)


async def _start(replica: Replica, file: str) -> None:
    await replica.follower.start()
    replica.writer.voided = len(replica.state.upkeep.voided)
    for data in replica.outbox.adopt(file):
        replica.merge_encoded(data, None)
    replica.spawn(replica.follower.run())
    replica.spawn(replica.writer.run())
    try:
        await replica.reads.barrier()
    except StoreFull:
        with suppress(StoreFull):  # a full store can still be read
            await replica.reads.catch_up()
            return
        if not replica.state.position:
            raise


async def _finish(replica: Replica, hurry: bool) -> None:
    if replica.failure and not replica.outbox.unsent:
        return
    try:
        await replica.reads.flush(min(GOODBYE, replica.timeout) if hurry else None)
    except Indeterminate:
        raise Indeterminate(
            f"The log is out of reach. Unsent edits wait in {replica.outbox.folder}. "
            "The next connection from this machine sends them."
        ) from None
    if replica.writer.is_cut_off or not replica.writer.id:
        return
    if replica.compactor.running and not hurry:
        await asyncio.wait([replica.compactor.running])
    with suppress(TimeoutError, CoagentError):  # without a goodbye, what we hold lapses by itself
        async with asyncio.timeout(min(GOODBYE, replica.timeout)):
            await replica.submit(Leave())


async def _shut_down(replica: Replica) -> None:
    if replica.is_inherited:
        return
    replica.stop(Unavailable(CLOSED))
    try:
        replica.outbox.tend(NEVER)
    except OSError as error:
        raise Unavailable(
            f"{len(replica.outbox.unsent)} edits are lost: no log, and no outbox ({error})."
        ) from None
    finally:
        replica.outbox.close()
        try:
            if replica.tasks:
                await asyncio.wait(list(replica.tasks))
        finally:
            await replica.transport.close()
