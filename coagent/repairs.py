"""Repairing a workspace whose log or blobs are damaged."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from random import Random

from coagent.errors import Damaged, NotFound, Unavailable
from coagent.machine import series, wire
from coagent.machine.bulk import Blob, Held, Packed
from coagent.machine.fold import apply
from coagent.machine.state import State
from coagent.replica import snapshots
from coagent.replica.blobs import Blobs, Gone
from coagent.replica.faults import explain, out_of_reach, persist
from coagent_transports import Opener, Transport, TransportError, Trimmed, open_transport


@dataclass(frozen=True)
class Repair:
    voided: list[int]  # positions of entries whose writes are lost
    replaced: list[str]  # blobs that were taken from the copy
    unreadable: list[tuple[str, str]]  # the kind and name of what is still damaged; `ws.delete` takes these


async def repair(opener: Opener, timeout: float, copy: str | os.PathLike[str] | None) -> Repair:
    if copy is not None and not os.path.isfile(copy):
        raise NotFound("file", os.fspath(copy))
    try:
        async with _closing(await opener()) as transport:
            blobs = Blobs(transport, Random(), timeout)
            state, voided = await _fold_all(transport, blobs, timeout)
            if voided:
                await snapshots.save(blobs, transport.history, state)
                notice = wire.frame(wire.Repaired(tuple(state.upkeep.voided)))
                await persist(lambda: transport.append(notice), timeout)
            damaged = [blob for blob in state.bulk.referenced() if not await _is_whole(blobs, blob)]
            replaced = (
                await _replace(transport, blobs, damaged, os.path.abspath(copy), timeout) if copy else []
            )
    except TransportError as error:
        raise explain(error) from None
    lost = set(damaged) - set(replaced)
    unreadable = dict.fromkeys(owner for owner, held in _values(state) if _blob_of(state, held) in lost)
    return Repair(voided, [blob.name for blob in replaced], list(unreadable))


async def _fold_all(transport: Transport, blobs: Blobs, timeout: float) -> tuple[State, list[int]]:
    nonce, voided = Random().getrandbits(63), list[int]()
    await persist(lambda: transport.append(wire.frame(wire.Open(nonce, "repair"))), timeout)
    while True:
        state, damage = await snapshots.load_newest(blobs, transport.history)
        state = state or State()
        state.upkeep.voided += voided
        try:
            async with aclosing(transport.follow(state.position, state.timestamp)) as runs:
                while nonce not in state.nonces:
                    for entry in await asyncio.wait_for(anext(runs), timeout):
                        apply(state, *entry)
            return state, voided
        except Damaged as error:
            assert error.position
            voided.append(error.position)  # the state may be half changed, so begin again
        except Trimmed:
            if damage or not await snapshots.newest_first(blobs, state.position):
                raise Unavailable("No snapshot of this workspace can be read. Restore a copy.") from damage
        except TimeoutError:
            raise Unavailable(out_of_reach(timeout, None)) from None


async def _is_whole(blobs: Blobs, blob: Blob) -> bool:
    try:
        await blobs.get(blob)
    except (Gone, Damaged):
        return False
    return True


async def _replace(
    transport: Transport, blobs: Blobs, damaged: list[Blob], path: str, timeout: float
) -> list[Blob]:
    async with _closing(await open_transport(path, "default")) as source:
        spare = Blobs(source, Random(), timeout)
        found = [blob for blob in damaged if await _is_whole(spare, blob)]
        for blob in found:
            await transport.delete_blob(blob.name)
            await blobs.put_named(blob.name, await spare.get(blob))
    return found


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


@asynccontextmanager
async def _closing(transport: Transport) -> AsyncIterator[Transport]:
    try:
        yield transport
    finally:
        await transport.close()
