"""One LangGraph thread in a workspace: a record, a thread of entries and a thread of pieces.

The record is the head. Every write replaces it in the transaction that appends, so a writer knows the
positions of its pieces, and never builds on what has been deleted. The threads only grow: removal writes
new ones under another name. Entries are read from the end, and only as far back as a question needs.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import quote
from uuid import uuid4

from msgspec import Struct
from msgspec.msgpack import Decoder, encode

from coagent import NotFound, VersionConflict, Workspace, fences
from coagent.integrations.langgraph.entries import Entry, Index, Saved, values_in
from coagent.integrations.langgraph.pieces import Pieces
from coagent.integrations.langgraph.shelf import Missing, Placing, Shelf, read
from coagent.limits import MIB

T = TypeVar("T")

PREFIX = "langgraph/checkpoints/"
FIRST_PAGE = 8
CACHE_BYTES = 16 * MIB  # of pieces, or a few times the largest value if that is more
ENTRY_BYTES = 2000  # what an entry takes in memory, roughly
MOST_ENTRIES = 20_000  # added before the index is begun again from the end
APPEND_BYTES = 8 * MIB
QUIET_SECONDS, SETTLING_ROUNDS = 0.02, 50


class Head(NamedTuple):
    edition: str  # names the threads
    batches: int = 0
    pieces: int = 0
    top: str = ""  # the greatest checkpoint id in any entry


class Judge(NamedTuple):
    run: int
    objection: Callable[[], Awaitable[Exception | None]]


class Batch(Struct, array_like=True):
    top_before: str  # ids rise with time, so this tells a reader when to stop going back
    entries: list[Entry]


_decode = Decoder(Batch).decode


class Journal:
    def __init__(self, ws: Workspace, thread_id: str) -> None:
        self._ws, self._key = ws, PREFIX + quote(thread_id, safe="")
        self._lock = asyncio.Lock()
        self._waiting: dict[object, tuple[object, Sequence[Entry], Judge | None]] = {}
        self._appends = 0
        self._version: int | None = None
        self._head = Head("")
        self.pieces = Pieces()
        self._forget_entries()

    @property
    def size(self) -> int:
        return self.pieces.size + ENTRY_BYTES * len(self._entries)

    def _forget_entries(self) -> None:
        self._entries: list[Entry] = []
        self.index = Index()
        self._first, self._unread_top, self._added = self._head.batches, self._head.top, 0

    def _name(self, head: Head, part: str) -> str:
        return f"{self._key}/{head.edition}/{part}"

    async def _batches(self, start: int, end: int) -> list[Batch]:
        thread = await self._ws.thread(self._name(self._head, "entries"))
        return [_decode(data) for data in await read(thread, start, end)]

    async def _refresh(self) -> None:
        record = await self._ws.records.get(self._key)
        version = record.version if record else None
        if self._head.edition and version == self._version:
            return
        head = Head(**record.value) if record else _new_edition()
        if head.edition == self._head.edition:
            for batch in await self._batches(self._head.batches, head.batches):
                self._add(batch.entries)
            self._head, self._version = head, version
        else:
            await self._open(head, version)

    async def _open(self, head: Head, version: int | None) -> None:
        self.shelf = Shelf(await self._ws.thread(self._name(head, "pieces")), self.pieces)
        self._head, self._version = head, version
        self._forget_entries()

    def _add(self, entries: list[Entry]) -> None:
        self._entries += entries
        self._added += len(entries)
        for entry in entries:
            self.index.add(entry)

    async def _attempt(self, job: Callable[[], Awaitable[T]], fresh: bool) -> T:
        """With the lock held. Runs `job` again for as long as another writer gets in its way."""
        if self._head.edition and self.pieces.size > max(CACHE_BYTES, 3 * self.pieces.largest):
            self.pieces = Pieces()
            self.shelf = Shelf(self.shelf.thread, self.pieces)
        if self._added > MOST_ENTRIES:
            self._forget_entries()
        stale = fresh or not self._head.edition
        while True:
            try:
                if stale:
                    await self._refresh()
                return await job()
            except VersionConflict:
                stale = True
            except Missing as missing:
                record, stale = await self._ws.records.get(self._key), True
                if record and record.value["edition"] == self._head.edition:
                    raise NotFound("thread", str(missing)) from None

    async def settle(self) -> None:
        """A stream tells of an interrupt while its checkpoints are still being stored, one after another."""
        seen = self._appends
        for _ in range(SETTLING_ROUNDS):
            if not (self._waiting or self._lock.locked()) and seen == self._appends:
                return
            seen = self._appends
            await asyncio.sleep(QUIET_SECONDS)

    async def run(self, job: Callable[[], Awaitable[T]], *, fresh: bool = True) -> T:
        """The methods below, except `append`, are for such jobs."""
        async with self._lock:
            return await self._attempt(job, fresh)

    async def read_back_to(self, id: str) -> bool:
        """Read further back, unless the index has all on this checkpoint and later ones. Says if it did."""
        if not self._first or id > self._unread_top:
            return False
        start = max(self._first - max(self._head.batches - self._first, FIRST_PAGE), 0) if id else 0
        batches = await self._batches(start, self._first)
        self._entries[:0] = [entry for batch in batches for entry in batch.entries]
        self.index, self._first, self._unread_top = Index(self._entries), start, batches[0].top_before
        return True

    async def find(self, ns: str, id: str | None) -> Saved | None:
        """That checkpoint, or else the latest."""
        while await self.read_back_to(id or self.index.latest.get(ns) or self._unread_top):
            pass
        return self.index.saved.get((ns, id or self.index.latest.get(ns, "")))

    async def portable(self, entries: Sequence[Entry]) -> list[Entry]:
        """With pieces in place of positions, as `append` and `replace` take them."""
        await self.shelf.fetch(values_in(entries))
        return [entry.converted(self.shelf.piece) for entry in entries]

    async def append(self, entries: Sequence[Entry], judge: Judge | None = None) -> None:
        """Returns once they are in the log. Callers that wait together under one fence share a write.

        The judge is asked about the very state that the write lands on, and its objection is raised.
        """
        ticket, fence = object(), fences.ambient.get()
        self._appends += 1
        self._waiting[ticket] = fence, entries, judge
        try:
            await asyncio.sleep(0)  # the graph starts a checkpoint and its tasks' writes together
            async with self._lock:
                if ticket in self._waiting:
                    for key in await self._attempt(lambda: self._commit_waiting(ticket), fresh=False):
                        self._waiting.pop(key, None)
        finally:
            self._waiting.pop(ticket, None)

    async def _commit_waiting(self, ticket: object) -> list[object]:
        """Commits the caller's entries and those that can join them, and gives their tickets."""
        fence, _, judge = self._waiting[ticket]
        if judge and await judge.objection():
            await self._refresh()  # it may only be that this process is behind
            if error := await judge.objection():
                raise error
        joined = {}
        for key, (theirs, entries, their_judge) in list(self._waiting.items()):
            if theirs != fence:
                continue
            if their_judge and key is not ticket:
                # A second run must be judged after the first has landed.
                if (
                    judge and (judge.run != their_judge.run or not judge.run)
                ) or await their_judge.objection():
                    continue
                judge = their_judge
            joined[key] = entries
        await self._commit([entry for entries in joined.values() for entry in entries])
        return list(joined)

    async def _commit(self, entries: list[Entry]) -> None:
        if self._version is None:  # an earlier try may have landed unseen, and be half deleted by now
            await self._open(_new_edition(), None)
        placing = Placing(self.shelf, self._head.pieces)
        batch = Batch(self._head.top, [entry.converted(placing) for entry in entries])
        head = _after(self._head, batch, placing)
        async with self._ws.transaction() as tx:
            tx.put(self._key, head._asdict(), version=self._version)
            tx.append(self._name(head, "entries"), encode(batch))
            if placing.messages:
                tx.append(self.shelf.thread, *placing.messages)
        record = await self._ws.records.get(self._key, fresh=False)
        if record and Head(**record.value) == head:  # else the next write finds that it is behind
            self.shelf.note(placing.placed)
            self._add(batch.entries)
            self._head, self._version = head, record.version

    async def replace(self, entries: Sequence[Entry]) -> None:
        """Make these the only entries, and erase the rest."""
        ws, head = self._ws, _new_edition()
        # Listed before the head changes, so that none belongs to a later one. Crashes leave some, too.
        old = await ws.threads(f"{self._key}/")
        if entries:
            shelf, batches = Shelf(await ws.thread(self._name(head, "pieces")), self.pieces), []
            placing = Placing(shelf, 0)
            for entry in sorted(entries, key=lambda entry: entry.id):
                batches.append(encode(Batch(head.top, [entry.converted(placing)])))
                head = head._replace(top=entry.id)
            head = head._replace(batches=len(batches), pieces=len(placing.messages))
            for part, messages in (("pieces", placing.messages), ("entries", batches)):
                for some in portions(messages, len):
                    await (await ws.thread(self._name(head, part))).append(*some)
            await ws.records.put(self._key, head._asdict(), version=self._version)
        elif self._version is not None:
            await ws.records.delete(self._key, version=self._version)
        elif await ws.records.get(self._key):
            return  # it began after this call did
        for name in old:
            with suppress(NotFound):
                await ws.delete("thread", name)
        self.pieces, self._head = Pieces(), Head("")


def _new_edition() -> Head:
    return Head(uuid4().hex[:12])


def _after(head: Head, batch: Batch, placing: Placing) -> Head:
    top = max(head.top, *(entry.id for entry in batch.entries))
    return Head(head.edition, head.batches + 1, head.pieces + len(placing.messages), top)


def portions(items: Sequence[T], size: Callable[[T], int]) -> Iterator[Sequence[T]]:
    """Each small enough for one write."""
    first = total = 0
    for last, item in enumerate(items, 1):
        total += size(item)
        if total > APPEND_BYTES or last == len(items):
            yield items[first:last]
            first, total = last, 0
