"""The tests that every transport must pass. They need pytest, and run on asyncio through anyio's plugin.

class TestMyTransport(TransportConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return lambda workspace: MyTransport.open(tmp_path, workspace)
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing

import pytest

from .protocol import BlobMissing, Entry, Replaced, Transport, TransportError, Trimmed, Unreachable

Open = Callable[..., Awaitable[Transport]]

PATIENCE_SECONDS = 60


async def read_log(transport: Transport, until: int, position: int = 0, timestamp: int = 0) -> list[Entry]:
    """The entries after `position`, once the log has reached `until`."""
    entries: list[Entry] = []
    async with asyncio.timeout(PATIENCE_SECONDS), aclosing(transport.follow(position, timestamp)) as batches:
        async for batch in batches:
            entries += batch
            if entries[-1].position >= until:
                return entries
    raise AssertionError("follow ended")


async def append_numbers(transport: Transport, count: int) -> list[Entry]:
    """Fill an empty log with entries that hold their own positions."""
    for number in range(1, count + 1):
        for tries_left in reversed(range(100)):
            try:
                await transport.append(b"%d" % number)
                break
            except Unreachable:  # nothing was stored, as when a new log's leader is not yet known everywhere
                if not tries_left:
                    raise
                await asyncio.sleep(0.1)
    return await read_log(transport, count)


@pytest.mark.anyio
class TransportConformance:
    """Subclass this, with a `store` fixture: an async function from a workspace's name to a transport."""

    @pytest.fixture
    def anyio_backend(self) -> str:
        return "asyncio"

    @pytest.fixture
    async def connect(self, store: Open) -> AsyncIterator[Open]:
        unique, opened = os.urandom(8).hex(), []

        async def connect(name: str = "") -> Transport:
            opened.append(transport := await store(unique + name))
            return transport

        yield connect
        for transport in opened:
            await transport.close()

    @pytest.fixture
    async def transport(self, connect: Open) -> Transport:
        return await connect()

    async def test_entries_come_back_in_order_from_position_one(self, transport: Transport) -> None:
        sent = [b"first", b"", b"\r\n\0\xff", b"first"]
        for data in sent:
            await transport.append(data)
        entries = await read_log(transport, 4)
        assert [(entry.position, entry.data) for entry in entries] == list(enumerate(sent, 1))
        assert all(abs(entry.timestamp - time.time_ns()) < 3600 * 10**9 for entry in entries)

    async def test_all_followers_see_concurrent_writers_in_one_order(self, connect: Open) -> None:
        transports = [await connect() for _ in range(3)]

        async def write(writer: int) -> None:
            for number in range(20):
                await transports[writer].append(bytes([writer, number]))

        logs = asyncio.gather(*(read_log(transport, 60) for transport in transports * 2))
        await asyncio.gather(*map(write, range(3)))
        first, *others = await logs
        assert all(other == first for other in others)
        assert [entry.position for entry in first] == list(range(1, 61))
        for writer in range(3):
            assert [entry.data[1] for entry in first if entry.data[0] == writer] == list(range(20))

    async def test_following_resumes_after_an_entry(self, transport: Transport) -> None:
        entries = await append_numbers(transport, 5)
        assert await read_log(transport, 5, 2, entries[1].timestamp) == entries[2:]

    async def test_a_long_log_arrives_whole_in_bounded_batches(self, transport: Transport) -> None:
        for _ in range(11):
            await asyncio.gather(*(transport.append(b"x") for _ in range(100)))
        positions: list[int] = []
        async with asyncio.timeout(PATIENCE_SECONDS), aclosing(transport.follow()) as batches:
            while len(positions) < 1100:
                batch = await anext(batches)
                assert 0 < len(batch) < 1100
                positions += (entry.position for entry in batch)
        assert positions == list(range(1, 1101))

    async def test_the_largest_entry_fits_and_a_larger_one_is_refused(self, transport: Transport) -> None:
        with pytest.raises(TransportError):
            await transport.append(bytes(transport.max_entry + 1))
        largest = os.urandom(transport.max_entry)
        for _ in range(6):
            await transport.append(largest)
        assert [entry.data == largest for entry in await read_log(transport, 6)] == [True] * 6

    async def test_newest_is_exact_or_unknown(self, connect: Open) -> None:
        reader, writer = await connect(), await connect()
        assert await reader.newest() in (0, None)
        await append_numbers(writer, 3)
        assert await reader.newest() in (3, None)

    async def test_a_log_that_is_shorter_or_differs_is_replaced(self, transport: Transport) -> None:
        entries = await append_numbers(transport, 3)
        for position, timestamp in ((4, entries[2].timestamp), (2, entries[1].timestamp + 1)):
            with pytest.raises(Replaced):
                await read_log(transport, 5, position, timestamp)

    async def test_a_follower_behind_a_trim_is_told(self, transport: Transport) -> None:
        entries = await append_numbers(transport, 6)
        await transport.trim(4)
        for position, timestamp in ((0, 0), (2, entries[1].timestamp)):
            with pytest.raises(Trimmed):
                await read_log(transport, 6, position, timestamp)
        assert await read_log(transport, 6, 3, entries[2].timestamp) == entries[3:]

    async def test_trimming_below_the_first_entry_erases_nothing(self, transport: Transport) -> None:
        await transport.trim(5)
        entries = await append_numbers(transport, 3)
        for before in (-1, 0, 1):
            await transport.trim(before)
        assert await read_log(transport, 3) == entries

    async def test_trimming_past_the_end_keeps_the_newest_entry(self, transport: Transport) -> None:
        entries = await append_numbers(transport, 3)
        await transport.trim(100)
        await transport.append(b"4")
        kept = await read_log(transport, 4, 2, entries[1].timestamp)
        assert [(entry.position, entry.data) for entry in kept] == [(3, b"3"), (4, b"4")]

    async def test_everything_outlasts_a_close(self, connect: Open) -> None:
        first = await connect()
        entries = await append_numbers(first, 2)
        await first.put_blob("kept", b"data")
        await first.close()
        second = await connect()
        assert second.history == first.history and second.history.isalnum()
        assert await read_log(second, 2) == entries
        assert await second.get_blob("kept") == b"data"

    async def test_simultaneous_first_opens_agree_on_one_history(self, connect: Open) -> None:
        transports = await asyncio.gather(*(connect() for _ in range(8)))
        assert {transport.history for transport in transports} == {(await connect()).history}

    async def test_workspaces_stay_apart_whatever_their_names(self, connect: Open) -> None:
        names = ["a", "A", "a.b", "* >/\\ \r\n\0'", "é", "e\u0301", "\ud800", "🌴" * 1000]
        transports = [await connect(name) for name in names]
        for index, transport in enumerate(transports):
            await transport.append(b"%d" % index)
            await transport.put_blob(f"blob-{index}", b"")
        for index, transport in enumerate(transports):
            assert [entry.data for entry in await read_log(transport, 1)] == [b"%d" % index]
            assert await transport.list_blobs() == [f"blob-{index}"]
        assert len({transport.history for transport in transports}) == len(names)

    @pytest.mark.parametrize("size", [0, 1, 2**20, 10 * 2**20 + 1])
    async def test_a_blob_comes_back_whole_until_it_is_deleted(self, connect: Open, size: int) -> None:
        one, other, data = await connect(), await connect(), os.urandom(size)
        await asyncio.gather(one.put_blob("a-1", data), other.put_blob("a-1", data))
        assert await other.get_blob("a-1") == data
        await one.delete_blob("a-1")
        await one.delete_blob("a-1")
        assert await other.list_blobs() == []

    async def test_a_missing_blob_is_named(self, transport: Transport) -> None:
        await transport.put_blob("gone-1", b"data")
        with pytest.raises(BlobMissing, match="gone"):
            await transport.get_blob("gone")

    async def test_blobs_are_listed_by_prefix_in_order(self, transport: Transport) -> None:
        names = ["-", "B-1", "b", "b-1", "b-10", "b-2-x", "bb-1", "history"]
        for name in reversed(names):
            await transport.put_blob(name, b"")
        for prefix in ("", "-", "b", "b-", "b-1", "c-", "*"):
            assert await transport.list_blobs(prefix) == [name for name in names if name.startswith(prefix)]

    async def test_a_malformed_blob_name_touches_nothing(self, transport: Transport) -> None:
        await transport.put_blob("a", b"data")
        for name in ("", "*", ">", "a.b", "a b\r\n"):
            with pytest.raises(TransportError):
                await transport.put_blob(name, b"")
            with pytest.raises(BlobMissing):
                await transport.get_blob(name)
            await transport.delete_blob(name)
        assert await transport.list_blobs() == ["a"]

    async def test_cancelled_calls_leave_the_transport_usable(self, transport: Transport) -> None:
        data = os.urandom(3 * 2**20)
        for turns in range(6):
            calls = asyncio.gather(
                transport.append(b"maybe"),
                transport.put_blob(f"cut-{turns}", data),
                read_log(transport, 100),
                return_exceptions=True,
            )
            for _ in range(turns):
                await asyncio.sleep(0)
            calls.cancel()
            await asyncio.gather(calls, return_exceptions=True)
        await transport.append(b"last")
        async with asyncio.timeout(PATIENCE_SECONDS), aclosing(transport.follow()) as batches:
            while (await anext(batches))[-1].data != b"last":
                pass
        for name in await transport.list_blobs():
            (outcome,) = await asyncio.gather(transport.get_blob(name), return_exceptions=True)
            assert isinstance(outcome, BlobMissing) or outcome == data

    async def test_a_loop_of_appends_lets_other_tasks_run(self, transport: Transport) -> None:
        for _ in range(10):
            turn = asyncio.create_task(asyncio.sleep(0))
            await transport.append(b"x")
            await transport.append(b"x")
            assert turn.done()

    async def test_closing_ends_followers_and_refuses_calls(self, connect: Open) -> None:
        transport, other = await connect(), await connect()
        await transport.append(b"1")
        following = transport.follow()
        await anext(following)
        waiting = asyncio.ensure_future(anext(following))
        await transport.close()
        await transport.close()
        for call in (waiting, transport.append(b"late"), transport.put_blob("late", b"")):
            with pytest.raises(TransportError):
                await asyncio.wait_for(call, PATIENCE_SECONDS)
        await other.append(b"2")
        assert [entry.data for entry in await read_log(other, 2)] == [b"1", b"2"]
