"""Work that must not grow with what else the workspace holds, counted in calls and not in seconds."""

import asyncio
import os
from contextlib import AsyncExitStack
from unittest.mock import patch

import coagent
from coagent.machine import leases, tasks
from tests.support import eventually


async def test_many_claims_that_want_one_name_cost_no_more_than_their_pairs(ws):
    async def handler(claim):
        async with ws.lease("account"):
            pass

    await ws.board.add_many([{"title": "Book"}] * 50)
    with patch.object(leases, "_stands_before", wraps=leases._stands_before) as compared:
        await ws.board.work(handler, concurrency=50, until_idle=True)
    assert compared.call_count < 3 * 50**2


async def test_a_claim_does_not_look_at_tasks_for_other_skills(ws):
    await ws.board.add_many([{"title": "Other", "needs": ["python", f"user-{n}"]} for n in range(500)])
    with patch.object(tasks, "can_do", wraps=tasks.can_do) as compared:
        claim = await ws.board.claim(skills=["python", "user-7"])
    assert (claim.task.needs, compared.call_count) == (["python", "user-7"], 0)


async def test_a_process_that_only_renews_keeps_the_log_small(store):
    async with coagent.connect(store, tuning=coagent.Tuning(compact_after=2000)) as ws:
        await ws.board.add("Lead")
        async with await ws.board.claim(ttl=0.3):
            await eventually(lambda: ws._replica.state.upkeep.snapshots)
            assert (await ws.overview()).snapshot


async def test_connections_to_one_file_do_not_hold_a_socket_for_each_pair(tmp_path):
    before = len(os.listdir("/dev/fd"))
    async with AsyncExitStack() as stack:
        everyone = [await stack.enter_async_context(coagent.connect(tmp_path / "s.db")) for _ in range(32)]
        totals = await asyncio.gather(*(ws.records.increment("n") for ws in everyone))
        assert len(os.listdir("/dev/fd")) - before < 600
    assert sorted(totals) == list(range(1, 33))
