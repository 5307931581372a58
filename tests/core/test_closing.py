"""Calls that are still under way when a connection ends, or that reach it from the wrong place."""

import asyncio
import multiprocessing
from contextlib import suppress

import pytest

import coagent
from coagent import Indeterminate, InvalidState
from tests.support import eventually


@pytest.mark.parametrize("turns", range(12))
async def test_a_write_that_races_the_close_harms_nobody(url, workspace, turns):
    async def fail():
        for _ in range(turns):
            await asyncio.sleep(0)
        raise ValueError

    with suppress(ValueError):
        async with coagent.connect(url, workspace) as ws:
            putting = asyncio.create_task(ws.artifacts.put("report", b"x" * 500))
            await fail()
    await asyncio.gather(putting, return_exceptions=True)

    async with coagent.connect(url, workspace) as ws:
        assert [artifact.size for artifact in await ws.artifacts.list()] in ([], [500])


async def test_a_claim_that_shares_an_entry_with_the_goodbye_is_given_back(store, other):
    await other.board.add("Check invoice", id="t")
    async with coagent.connect(store) as ws:
        claiming = asyncio.create_task(ws.board.claim("t"))
    await asyncio.gather(claiming, return_exceptions=True)

    task = await other.board.get("t")
    assert (task.status, task.attempts) == ("ready", [])


async def test_an_update_in_flight_at_the_close_is_indeterminate(wire, other):
    async with coagent.connect(wire, timeout=5) as ws:
        wire.hearing = False
        updating = asyncio.create_task(ws.records.update("n", lambda n: n + 1, default=0))
        await eventually(lambda: other.records.get("n"))

    with pytest.raises(Indeterminate):
        await updating


async def test_another_event_loop_is_refused_before_anything_is_written(ws):
    with pytest.raises(InvalidState, match=r"coagent\.sync"):
        await asyncio.to_thread(asyncio.run, ws.records.increment("n"))
    assert await ws.records.get("n") is None


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_to_connect_again(tmp_path):
    context = multiprocessing.get_context("fork")
    errors = context.SimpleQueue()
    with coagent.sync.connect(tmp_path / "state.db") as ws:
        case = ws.case("ticket")

        def child():
            for call in (lambda: case.note("lost"), lambda: ws.records.put("k", 1)):
                try:
                    errors.put(repr(call()))
                except InvalidState as error:
                    errors.put(str(error))

        process = context.Process(target=child)
        process.start()
        process.join()
        assert ["fork()" in errors.get() for _ in range(2)] == [True, True]
        assert ws.records.put("k", 2).value == 2
