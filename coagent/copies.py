"""Exporting and restoring, which are one job: copying a workspace into an empty one."""

import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from coagent.errors import Damaged, InvalidState
from coagent.machine import wire
from coagent.machine.restoring import Restore, check_empty
from coagent.machine.state import Refusal, State
from coagent.refusals import error_for
from coagent.replica.blobs import Blobs, Gone
from coagent.replica.lifetime import open_replica
from coagent.replica.replica import Replica
from coagent.replica.stored import open_stored
from coagent.replica.tuning import Tuning
from coagent_transports import open_transport

Current = Callable[[], Awaitable[State]]


async def _copy(current: Current, blobs: Blobs, target: Replica) -> None:
    await target.reads.catch_up()
    if refusal := check_empty(target.state):
        raise await error_for(target, refusal)
    state = await _copy_blobs(current, blobs, target)
    outcome = await target.enqueue(wire.encode(wire.Call(Restore(state))), patient=False)
    if isinstance(outcome, Refusal):
        raise await error_for(target, outcome)
    await target.compactor.compact_fully()


async def _copy_blobs(current: Current, blobs: Blobs, target: Replica) -> bytes:
    """Gives a state of the source all of whose blobs the target has now."""
    copied, state = set(), await current()
    while True:
        encoded, missed = wire.encode(state), set()
        for blob in list(state.bulk.referenced()):
            try:
                if blob not in copied:
                    await target.blobs.put_named(blob.name, await blobs.get(blob))
                    copied.add(blob)
            except Gone:
                missed.add(blob)
        if not missed:
            return encoded
        state = await current()
        if lost := missed & set(state.bulk.referenced()):
            raise Damaged("is missing", blob=lost.pop().name)


async def export(replica: Replica, path: Path, workspace: str) -> None:
    async def current() -> State:
        await replica.reads.catch_up()
        if not replica.state.cursor:  # or a mistyped name would pass for a backup
            raise InvalidState(f"Nothing was ever stored in workspace {workspace!r}. Check its name.")
        return replica.state

    exists = InvalidState(f"{path} exists already. Export to a new file.")
    if path.exists():
        raise exists
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".coagent-") as folder:
        draft = Path(folder, "copy.db").absolute()
        opener = partial(open_transport, str(draft), "default")
        async with open_replica(opener, replica.agent, replica.timeout, Tuning()) as target:
            await _copy(current, replica.blobs, target)
        if path.exists():
            raise exists
        draft.rename(path)


async def restore(replica: Replica, path: Path, workspace: str) -> None:
    async def current() -> State:
        if not (state := await source.state()).cursor:
            raise InvalidState(f"Workspace {workspace!r} in {path} is empty, so there is nothing to restore.")
        return state

    async with open_stored(path, workspace, replica.timeout) as source:
        await _copy(current, source.blobs, replica)
