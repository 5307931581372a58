"""Keeping the store small. Each step leaves a whole workspace behind, so a crash anywhere loses nothing."""

from __future__ import annotations

import asyncio
import logging
from functools import partial
from typing import TYPE_CHECKING

from coagent.documents import merge
from coagent.errors import CoagentError, Damaged, Indeterminate, Unavailable
from coagent.limits import MIB
from coagent.machine import compaction, wire
from coagent.machine.bulk import Held
from coagent.machine.documents import Rebase
from coagent.machine.state import State
from coagent.replica import snapshots
from coagent.replica.blobs import Gone, epoch_of
from coagent.replica.carrying import carry
from coagent.replica.faults import explain, persist
from coagent_transports.protocol import TransportError

if TYPE_CHECKING:
    from coagent.replica.replica import Replica

log = logging.getLogger("coagent")
BULKY = 16 * 1024
TOLERATED_BACKLOG = 16 * MIB
SLOWEST_BYTES_PER_SECOND = 8 * MIB
PACKING_ROUNDS = 4


class Compactor:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.running: asyncio.Task[None] | None = None
        self._not_before = 0.0

    def consider(self) -> None:
        """Called when a batch of ours is folded, so the work falls on those who write."""
        replica = self._replica
        state, upkeep = replica.state, replica.state.upkeep
        backlog = upkeep.weight - upkeep.covered
        if backlog < replica.tuning.compact_after or self.running or state.now < self._not_before:
            return
        is_worth_it = not upkeep.snapshots or backlog >= upkeep.snapshots[-1].blob.size // 2
        if is_worth_it and not compaction.is_under_way(state, state.now):
            self.running = replica.spawn(self._compact_quietly(upkeep.epoch))

    def delay_for(self, size: int) -> float:
        """Bulk that arrives faster than it is packed would fill every replica's memory, so it is slowed."""
        state, upkeep = self._replica.state, self._replica.state.upkeep
        if size < BULKY or not (self.running or compaction.is_under_way(state, state.now)):
            return 0.0
        tolerated = max(TOLERATED_BACKLOG, 2 * upkeep.snapshots[-1].blob.size if upkeep.snapshots else 0)
        return (
            min(max((upkeep.weight - upkeep.covered) / tolerated - 1, 0), 1) * size / SLOWEST_BYTES_PER_SECOND
        )

    async def _compact_quietly(self, epoch: int) -> None:
        try:
            await self.compact(epoch)
        except CoagentError as error:
            self._not_before = self._replica.state.now + compaction.TURN
            level = logging.INFO if type(error) in (Unavailable, Indeterminate) else logging.WARNING
            log.log(level, "Compaction will be tried again later: %s", error)
        finally:
            self.running = None

    async def compact_fully(self) -> None:
        """The second snapshot lets the first one, and all that came before it, go."""
        for _ in range(2):
            while not await self.compact():
                pass

    async def compact(self, epoch: int | None = None) -> bool:
        """Whether it got to the end. With an epoch, it leaves the work to anyone who is at it already."""
        replica = self._replica
        if await replica.submit(compaction.BeginCompaction(epoch, replica.tuning.forget_after)) is None:
            return False
        await self._merge_documents()
        try:
            await self._pack(replica.state.bulk.to_pack())
            for _ in range(PACKING_ROUNDS):  # what came in meanwhile would swell the snapshot
                segments = replica.state.bulk.segments
                if len(new := [n for n in replica.state.bulk.to_pack() if not segments[n].pack]) > 1:
                    await self._pack(new)
            state = replica.state
            epoch, weight = state.upkeep.epoch, state.upkeep.weight
            snapshot = await snapshots.save(replica.blobs, replica.transport.history, state)
        except Gone:
            return False  # others have compacted twice since we began
        if await replica.introduce(compaction.Announce(snapshot, weight), epoch) is not None:
            return False
        try:
            await self._discard()
        except TransportError as error:
            raise explain(error) from None
        return True

    async def _merge_documents(self) -> None:
        replica, enough = self._replica, self._replica.tuning.merge_after
        now, rows = replica.state.now, replica.state.documents.items()
        due = [
            n
            for n, row in rows
            if len(row.updates) >= enough or (row.expires is not None and row.expires <= now)
        ]
        for name in due:

            def select(state: State, name: str = name) -> tuple[tuple[int, int], list[Held]]:
                row = state.documents.get(name)
                return (row.merged if row else 0, state.cursor), row.updates if row else []

            try:
                (merged, cursor), updates = await replica.reads.read(select)
            except Damaged:
                continue  # its readers are told; the rest of the workspace must still stay small
            if updates:
                job = partial(merge, updates, now, replica.random.randrange(1, 2**53))
                base, expires = await asyncio.to_thread(job) if replica.tuning.threads else job()
                await replica.submit(Rebase(name, merged, cursor, len(updates), carry(base), expires))

    async def _pack(self, numbers: list[int]) -> None:
        replica, packs = self._replica, []
        epoch = replica.state.upkeep.epoch
        for number in numbers:
            segment = replica.state.bulk.segments.get(number)
            if segment is None:
                continue
            try:
                slots = list(await replica.blobs.unpack(segment.pack) if segment.pack else segment.values)
            except (Gone, Damaged):
                continue
            for slot in segment.dead:
                slots[slot] = b""
            erased = len(segment.dead)
            blob = await replica.blobs.put("pack", epoch, wire.encode(slots))
            await replica.blobs.get(blob)  # it is about to be the only copy
            packs.append(compaction.Pack(number, blob, erased))
        if packs:
            await replica.introduce(compaction.AdoptPacks(packs), epoch)

    async def _discard(self) -> None:
        replica, transport = self._replica, self._replica.transport
        names = await replica.blobs.names("")
        state = replica.state
        kept = state.upkeep.snapshots
        needed = {blob.name for blob in (*state.bulk.referenced(), *(row.blob for row in kept))}
        dead = [name for name in names if name not in needed and _is_too_old(state, name)]
        if len(kept) == 2:
            await persist(lambda: transport.trim(kept[0].position), replica.timeout)
        for name in dead:
            await transport.delete_blob(name)


def _is_too_old(state: State, name: str) -> bool:
    epoch = epoch_of(name)
    return epoch is not None and compaction.is_too_old(state, epoch)
