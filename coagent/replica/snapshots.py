"""Writing and finding snapshots. Their names sort by position, so a new replica needs no pointer."""

from msgspec import MsgspecError

from coagent.errors import Damaged, HistoryChanged
from coagent.machine import wire
from coagent.machine.state import SnapshotRow, State
from coagent.replica.blobs import NAME, Blobs, Gone

PREFIX = "snapshot-"


async def save(blobs: Blobs, history: str, state: State) -> SnapshotRow:
    """Takes the state as it is at the call, and reads the blob back before anyone relies on it."""
    position, data = state.position, wire.frame(wire.Snapshot(history, state))
    # A repaired snapshot sorts after those that it corrects.
    stem = f"{PREFIX}{len(state.upkeep.voided):06}-{position:016}"
    blob = await blobs.put(stem, state.upkeep.epoch, data)
    await blobs.get(blob)
    return SnapshotRow(blob, position)


async def newest_first(blobs: Blobs, after: int = 0) -> list[str]:
    names = await blobs.names(PREFIX)
    return [
        name for name in reversed(names) if (match := NAME.fullmatch(name)) and int(match["position"]) > after
    ]


async def load(blobs: Blobs, history: str, name: str) -> State:
    data = await blobs.get_named(name)
    try:
        body = wire.unframe(data)
        if body is None:
            raise wire.Unreadable("is not a snapshot")
        snapshot = wire.decode_snapshot(body)
    except (wire.Unreadable, MsgspecError) as error:
        raise Damaged(str(error), blob=name) from None
    if snapshot.history != history:
        raise HistoryChanged(
            f"Blob {name} belongs to a log that was deleted or replaced. "
            "Bring that log back, or restore a copy into a new workspace."
        )
    return snapshot.state


async def load_newest(blobs: Blobs, history: str, after: int = 0) -> tuple[State | None, Damaged | None]:
    """The newest readable snapshot past position `after`, and what was wrong with a newer one."""
    damage = None
    for name in await newest_first(blobs, after):
        try:
            return await load(blobs, history, name), damage
        except Damaged as error:
            damage = damage or error
        except Gone:
            continue
    return None, damage
