"""The documents that this process has open, kept in step with the log."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from coagent.documents import Document, InitialFact
from coagent.errors import Damaged, Unavailable
from coagent.machine.bulk import Held
from coagent.machine.documents import Edit, erased_since, is_card
from coagent.machine.state import State
from coagent.replica.faults import RETRY

if TYPE_CHECKING:
    from coagent.replica.replica import Replica

RECENT = 64


class Shelf:
    """Also the `Host` of those documents."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.agent, self.random = replica.agent, replica.random
        self._open: WeakValueDictionary[str, Document] = WeakValueDictionary()
        self._recent: OrderedDict[str, Document] = OrderedDict()
        self._handed_out: WeakSet[Document] = WeakSet()
        self._first: WeakKeyDictionary[Document, list[object]] = WeakKeyDictionary()  # the initial values
        self._cursors: WeakKeyDictionary[Document, int] = WeakKeyDictionary()  # since when each has stood
        self._behind: WeakValueDictionary[str, Document] = WeakValueDictionary()  # to be loaded
        self._arriving: dict[str, list[bytes]] = {}  # while they are being loaded
        self._loading: WeakKeyDictionary[Document, asyncio.Lock] = WeakKeyDictionary()

    def wall_time(self) -> float:
        return self._replica.clock.wall_time()

    def log_time(self) -> float:
        return self._replica.clock.log_time()

    def reserve(self, size: int) -> None:
        self._replica.check_room(size)

    def send_update(self, document: Document, update: bytes, expires: float | None) -> None:
        self._replica.merge(Edit(document.name, update, self._cursors[document], expires), document)

    def is_open(self, name: str) -> bool:
        return name in self._open

    async def open(self, name: str, label: str, initial: Mapping[str, InitialFact] | None = None) -> Document:
        document, first = self._open.get(name), [fact.value for fact in (initial or {}).values()]
        if document is None or self._first[document] != first or self._is_orphan(document):
            document = Document(name, self, label=label, initial=initial)
            self._first[document] = first
            self._open[name] = self._behind[name] = document
            self._cursors[document] = self._replica.state.cursor
        if name in self._behind:
            await self._load(document)
        self._handed_out.add(document)
        self._recent[name] = document
        self._recent.move_to_end(name)
        if len(self._recent) > RECENT:
            self._recent.popitem(last=False)
        return document

    async def _load(self, document: Document) -> None:
        name = document.name

        def select(state: State) -> tuple[list[bytes], list[Held]]:
            self._reset_if_erased(document, state)
            arriving = self._arriving[name] = []
            return arriving, row.updates if (row := state.documents.get(name)) else []

        async with self._loading.setdefault(document, asyncio.Lock()):
            try:
                while name in self._behind:
                    arriving, updates = await self._replica.reads.read(select)
                    if self._arriving.get(name) is arriving:  # else it was deleted, or we jumped, meanwhile
                        document.receive(updates + arriving)
                        del self._behind[name]
            finally:
                self._arriving.pop(name, None)

    def _is_orphan(self, document: Document) -> bool:
        """A deleted task's card. A later task with that id gets a new one."""
        name = document.name
        return is_card(name) and erased_since(self._replica.state, name, self._cursors[document])

    def _reset_if_erased(self, document: Document, state: State) -> None:
        if not is_card(document.name) and erased_since(state, document.name, self._cursors[document]):
            with document.lock:
                document.reset()
                self._cursors[document] = state.cursor

    def receive(self, updates: list[tuple[str, bytes | None]], state: State) -> None:
        for name, update in updates:
            document = self._open.get(name)
            if document is None:
                continue
            if update is None:
                self._arriving.pop(name, None)
                self._recent.pop(name, None)
                self._reset_if_erased(document, state)
                if is_card(name):
                    del self._open[name]
            elif name not in self._behind:
                document.receive((update,))
            elif name in self._arriving:
                self._arriving[name].append(update)

    def jumped(self) -> None:
        """Loading merges, so unsent edits stay."""
        self._arriving.clear()
        self._behind.update(self._open)
        if self._behind:
            self._replica.spawn(self._catch_up_in_the_end())

    async def catch_up(self) -> None:
        for document in list(self._behind.values()) if self._behind else ():
            if document in self._handed_out:
                await self._load(document)

    async def _catch_up_in_the_end(self) -> None:
        while True:
            try:
                return await self.catch_up()
            except Unavailable:
                await asyncio.sleep(RETRY)
            except Damaged:
                return  # the next refresh reports it
