"""Exporting and restoring, which are one job: copying a workspace into an empty one."""

import os
import tempfile
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from coagent.errors import Damaged, InvalidState, NotFound
from coagent.machine import wire
from coagent.machine.restoring import Restore, check_empty
from coagent.machine.state import Refusal
from coagent.refusals import error_for
from coagent.replica.blobs import Gone
from coagent.replica.lifetime import open_replica
from coagent.replica.replica import Replica
from coagent.replica.tuning import Tuning
from coagent_transports import open_transport


async def copy(source: Replica, target: Replica) -> None:
    await target.reads.catch_up()
    if refusal := check_empty(target.state):
        raise await error_for(target, refusal)
    await source.reads.catch_up()
    state = await _copy_blobs(source, target)
    outcome = await target.enqueue(wire.encode(wire.Call(Restore(state))), patient=False)
    if isinstance(outcome, Refusal):
        raise await error_for(target, outcome)
    await target.compactor.compact_fully()


async def _copy_blobs(source: Replica, target: Replica) -> bytes:
    """Gives a state of the source all of whose blobs the target has now."""
    copied = set()
    while True:
        state, blobs = wire.encode(source.state), list(source.state.bulk.referenced())
        missed = []
        for blob in blobs:
            try:
                if blob not in copied:
                    await target.blobs.put_named(blob.name, await source.blobs.get(blob))
                    copied.add(blob)
            except Gone:
                missed.append(blob)
        if not missed:
            return state
        await source.reads.catch_up()
        if lost := set(missed) & set(source.state.bulk.referenced()):
            raise Damaged("is missing", blob=lost.pop().name)


def _open_file(path: Path, like: Replica, workspace: str = "default") -> AbstractAsyncContextManager[Replica]:
    opener = partial(open_transport, str(path.absolute()), workspace)
    # A copy of a live file shares its history's id, and must not adopt the writes meant for that one.
    return open_replica(opener, like.agent, like.timeout, Tuning(outbox=Path(os.devnull)))


async def export(replica: Replica, path: Path) -> None:
    exists = InvalidState(f"{path} exists already. Export to a new file.")
    if path.exists():
        raise exists
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".coagent-") as folder:
        draft = Path(folder, "copy.db")
        async with _open_file(draft, replica) as target:
            await copy(replica, target)
        if path.exists():
            raise exists
        draft.rename(path)


async def restore(replica: Replica, path: Path, workspace: str) -> None:
    if not path.is_file():
        raise NotFound("file", str(path))
    async with _open_file(path, replica, workspace) as source:
        if not source.state.cursor:
            raise InvalidState(f"Workspace {workspace!r} in {path} is empty, so there is nothing to restore.")
        await copy(source, replica)
