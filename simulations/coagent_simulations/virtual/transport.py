"""One process's way to the simulated store. A `Route` decides the fate of each request."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, TypeVar

from coagent_simulations.virtual.store import Store
from coagent_transports import BlobMissing, Entry, Full, Interrupted, TransportError, Unreachable
from coagent_transports.checks import check_blob_name, check_size, closed_error

T = TypeVar("T")
REPLY_TIMEOUT = 2.0


class Route:
    """A route without faults. Requests are served on `loop`, which goes on when their sender does not."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop

    def is_down(self) -> bool:
        """Nothing gets through."""
        return False

    def is_known_down(self) -> bool:
        """And the sender can tell."""
        return False

    def latency(self) -> float:
        return 0.0

    def entries_per_read(self) -> int:
        return 256

    def deliver(
        self, call: str, subject: bytes | str, serve: Callable[[], None], reply: Callable[[], None]
    ) -> None:
        """A request has reached the store's door."""
        serve()
        reply()


class SimulatedTransport:
    def __init__(self, store: Store, route: Route) -> None:
        self._store, self._route = store, route
        self.history, self.max_entry = store.history, store.max_entry
        self._closed = False

    async def _request(self, call: str, subject: bytes | str, work: Callable[[], T]) -> T:
        route, loop = self._route, asyncio.get_running_loop()
        if self._closed:
            raise closed_error()
        if route.is_known_down():
            raise Unreachable("the simulated store is out of reach")
        answered: asyncio.Future[Any] = loop.create_future()
        outcomes: list[Any] = []

        def serve() -> None:
            try:
                outcomes.append(work())
            except TransportError as error:
                outcomes.append(error)

        def answer(outcome: object) -> None:
            if not answered.done():
                answered.set_result(outcome)

        def reply() -> None:
            loop.call_later(route.latency(), answer, outcomes[0] if outcomes else None)

        route.loop.call_later(route.latency(), route.deliver, call, subject, serve, reply)
        timer = loop.call_later(REPLY_TIMEOUT, answer, Interrupted("the simulated store gave no answer"))
        try:
            outcome: T = await answered
        finally:
            timer.cancel()
        if isinstance(outcome, TransportError):
            raise outcome
        return outcome

    def _check_room(self) -> None:
        if self._store.is_full:
            raise Full("the simulated store is full")

    async def append(self, data: bytes) -> None:
        check_size(data, self.max_entry)
        if not self._route.is_down():
            self._check_room()
        await self._request("append", data, lambda: self._store.append(data))

    async def follow(self, position: int = 0, timestamp: int = 0) -> AsyncGenerator[Sequence[Entry], None]:
        store, route = self._store, self._route
        while not self._closed:
            if route.is_down() or position == store.newest:
                store.sleepers.append(sleeper := asyncio.get_running_loop().create_future())
                await sleeper
                continue
            await asyncio.sleep(route.latency())
            if not route.is_down() and (entries := store.read(position, timestamp, route.entries_per_read())):
                position, timestamp, _ = entries[-1]
                yield entries
        raise closed_error()

    async def newest(self) -> int | None:
        if not self._store.knows_newest:
            return None
        return await self._request("newest", "", lambda: self._store.newest)

    async def trim(self, before: int) -> None:
        await self._request("trim", "", lambda: self._store.trim(before))

    async def put_blob(self, name: str, data: bytes) -> None:
        check_blob_name(name)
        if not self._route.is_down():
            self._check_room()
        await self._request("put", name, lambda: self._store.blobs.setdefault(name, data))

    async def get_blob(self, name: str) -> bytes:
        data = await self._request("get", name, lambda: self._store.blobs.get(name))
        if data is None:
            raise BlobMissing(f"there is no blob {name!r}")
        return data

    async def list_blobs(self, prefix: str = "") -> list[str]:
        blobs = self._store.blobs
        return await self._request("list", prefix, lambda: sorted(n for n in blobs if n.startswith(prefix)))

    async def delete_blob(self, name: str) -> None:
        await self._request("delete", name, lambda: self._store.blobs.pop(name, None))

    async def close(self) -> None:
        self._closed = True
        self._store.wake_followers()
