"""Repairing a workspace whose log or blobs are damaged."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field
from random import Random

from msgspec import MsgspecError

from coagent.errors import Damaged, Unavailable
from coagent.machine import receipts, series, wire
from coagent.machine.bulk import Blob, Held, Packed, Segment
from coagent.machine.fold import apply
from coagent.machine.replaying import Replay
from coagent.machine.state import State
from coagent.replica import snapshots
from coagent.replica.blobs import Blobs, Gone, is_intact
from coagent.replica.faults import explain, out_of_reach, persist
from coagent.replica.stored import Stored, file_path, open_stored
from coagent_transports import Opener, Transport, TransportError, Trimmed
from coagent_transports.protocol import Entry


@dataclass(frozen=True)
class Repair:
    voided: list[int]  # positions of entries whose writes are lost
    replaced: list[str]  # blobs that were taken from the copy
    unreadable: list[tuple[str, str]]  # the kind and name of what is still damaged; `ws.delete` takes these
    dropped: int = 0  # later writes that built on the lost ones
    doubtful: list[tuple[str, str]] = field(default_factory=list)  # may differ from what writers were told


async def repair(opener: Opener, timeout: float, copy: str | os.PathLike[str] | None) -> Repair:
    async with AsyncExitStack() as stack:
        spare = None
        if copy is not None:
            spare = await stack.enter_async_context(open_stored(file_path(copy), "default", timeout))
        try:
            transport = await opener()
            stack.push_async_callback(transport.close)
            blobs = Blobs(transport, Random(), timeout)
            state, voided, replay = await _fold_all(transport, blobs, timeout)
            if voided:
                await snapshots.save(blobs, transport.history, state)
                notice = wire.frame(wire.Repaired(tuple(state.upkeep.voided)))
                await persist(lambda: transport.append(notice), timeout)
            damaged = [blob for blob in state.bulk.referenced() if not await _is_whole(blobs, blob)]
            replaced = []
            if spare and damaged:
                async for blob, data in _recover(spare, state, damaged):
                    await transport.delete_blob(blob.name)
                    await blobs.put_named(blob.name, data)
                    replaced.append(blob)
        except TransportError as error:
            raise explain(error) from None
    lost = set(damaged) - set(replaced)
    unreadable = dict.fromkeys(owner for owner, held in _values(state) if _blob_of(state, held) in lost)
    names = [blob.name for blob in replaced]
    return Repair(voided, names, list(unreadable), replay.dropped, list(replay.doubtful))


async def _fold_all(transport: Transport, blobs: Blobs, timeout: float) -> tuple[State, list[int], Replay]:
    nonce, voided = Random().getrandbits(63), list[int]()
    await persist(lambda: transport.append(wire.frame(wire.Open(nonce, "repair"))), timeout)
    while True:
        state, damage = await snapshots.load_newest(blobs, transport.history)
        state = state or State()
        state.upkeep.voided += voided
        try:
            entries, told = await _read_log(transport, state, nonce, timeout)
            replay = Replay(told, voided, os.urandom(8))
            for entry in entries:
                apply(state, *entry, replay.apply_calls)
            return state, voided, replay
        except Damaged as error:
            assert error.position
            voided.append(error.position)  # the state may be half changed, so begin again
        except Trimmed:
            if damage or not await snapshots.newest_first(blobs, state.position):
                raise Unavailable("No snapshot of this workspace can be read. Restore a copy.") from damage
        except TimeoutError:
            raise Unavailable(out_of_reach(timeout, None)) from None


async def _read_log(
    transport: Transport, state: State, nonce: int, timeout: float
) -> tuple[list[Entry], dict[int, receipts.Receipt]]:
    """From the state's position to the opening entry with this nonce."""
    entries, told, is_whole = list[Entry](), {}, nonce in state.nonces
    async with aclosing(transport.follow(state.position, state.timestamp)) as runs:
        while not is_whole:
            for entry in await asyncio.wait_for(anext(runs), timeout):
                entries.append(entry)
                with suppress(wire.Unreadable, MsgspecError):  # the fold names it
                    body = wire.unframe(entry.data)
                    message = None if body is None else wire.decode_message(body)
                    is_whole |= isinstance(message, wire.Open) and message.nonce == nonce
                    if isinstance(message, wire.Batch) and (receipt := receipts.read(message.receipt)):
                        told[receipt.position] = receipt
    return entries, told


async def _is_whole(blobs: Blobs, blob: Blob) -> bool:
    try:
        await blobs.get(blob)
    except (Gone, Damaged):
        return False
    return True


async def _recover(spare: Stored, state: State, damaged: list[Blob]) -> AsyncIterator[tuple[Blob, bytes]]:
    """Each packing draws a new name, so a pack is built again from the same segment of the copy."""
    theirs = (await spare.state()).bulk.segments
    packed = {segment.pack: (number, segment) for number, segment in state.bulk.segments.items()}
    for blob in damaged:
        data = None
        with suppress(Gone, Damaged):
            data = await spare.blobs.get(blob)
        if data is None and blob in packed and packed[blob][0] in theirs:
            number, ours = packed[blob]
            with suppress(Gone, Damaged):
                data = await _repack(spare, theirs[number], set(ours.dead[: ours.erased]))
        if data is not None and is_intact(blob, data):
            yield blob, data


async def _repack(spare: Stored, segment: Segment, blank: set[int]) -> bytes:
    slots = await spare.blobs.unpack(segment.pack) if segment.pack else segment.values
    return wire.encode([b"" if slot in blank else value for slot, value in enumerate(slots)])


def _blob_of(state: State, held: Held | None) -> Blob | bytes | None:
    place = None if held is None else state.bulk.find(held)
    return place.pack if isinstance(place, Packed) else place


def _values(state: State) -> Iterator[tuple[tuple[str, str], Held | None]]:
    yield from ((("record", key), row.value) for key, row in state.records.items())
    for id, task in state.board.tasks.items():
        yield from ((("task", id), held) for held in (task.payload, task.result))
    for name, document in state.documents.items():
        kind = "case" if name.startswith("case:") else "task"
        yield from (((kind, name[5:]), held) for held in document.updates)
    for name, thread in state.threads.items():
        yield from ((("thread", name), held) for held in (*series.items(thread.messages), thread.summary))
    for id, run in state.runs.items():
        asked = [held for wait in (run.waits or {}).values() for held in (wait.prompt, wait.answer)]
        yield from ((("run", id), held) for held in (*series.items(run.journal), *asked))
    for name, versions in state.artifacts.items():
        yield from ((("artifact", name), held) for version in versions for held in version.chunks)
