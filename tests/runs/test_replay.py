"""The airline conversations of tau-bench (Sierra, MIT licence), through workers that are killed at random."""

import asyncio
import json
import random
import signal
from collections import Counter
from contextlib import suppress

import coagent
from tests.runs.outside import Ledger
from tests.support import Child, eventually

CHANGES = ("book_", "update_", "cancel_", "send_")
WORKERS, LIVES = 2, 6


def is_change(message):
    return message["role"] == "tool" and message["name"].startswith(CHANGES)


async def worker(parent, place, ledger, fatal_change):
    """Dies just after its `fatal_change` has reached the ledger, unless it is killed before."""
    changes = 0

    async def produce(id, index, message):
        nonlocal changes
        ledger.write("change" if is_change(message) else "call", id, index)
        changes += is_change(message)
        if changes == fatal_change:
            parent.die()
        await asyncio.sleep(0)
        return message

    async def change(run, index, message):
        with suppress(coagent.OutcomeUnknown):
            return await run.effect(str(index), produce, run.id, index, message)
        ledger.write("unknown", run.id, index)
        await ws.runs.resolve(run.id, str(index), result=message)
        return await change(run, index, message)

    async def say(tx, thread, message):
        tx.append(thread, message)

    async def handler(claim):
        thread = await ws.thread(claim.task.id)
        async with claim.run() as run:
            for index, message in enumerate(claim.task.payload):
                if message["role"] in ("system", "user"):
                    await run.transaction(str(index), say, thread, message)
                elif is_change(message):
                    await thread.append(await change(run, index, message), key=str(index))
                else:
                    await thread.append(
                        await run.step(str(index), produce, run.id, index, message), key=str(index)
                    )

    async with coagent.connect(*place, tuning=coagent.Tuning(compact_after=1_000_000)) as ws:
        await ws.board.work(handler, concurrency=8, ttl=0.5, until_idle=True)


async def test_conversations_survive_their_workers(shared_data, shared_url, workspace, tmp_path):
    recorded = json.loads((shared_data / "tau-bench/airline.json").read_text())
    recordings = {f"{one['task_id']}/{one['trial']}": one["traj"] for one in recorded}
    place, ledger = (shared_url, workspace), Ledger(tmp_path / "ledger")

    async def one_worker_after_another(seed):
        dice = random.Random(seed)
        for life in range(LIVES):
            with Child(worker, place, ledger, dice.randint(1, 5) if life % 2 else None) as child:
                if life % 2 == 0:
                    size = ledger.path.stat().st_size + dice.randint(500, 2000)
                    await eventually(lambda size=size: ledger.path.stat().st_size > size)
                    await child.kill()
                assert await child.exit_code() == -signal.SIGKILL

    async with coagent.connect(*place) as ws:
        await ws.board.add_many(
            {"title": id, "id": id, "payload": messages, "max_attempts": 100, "backoff": 0}
            for id, messages in recordings.items()
        )
    await asyncio.gather(*map(one_worker_after_another, range(WORKERS)))
    with Child(worker, place, ledger, None) as one, Child(worker, place, ledger, None) as other:
        await asyncio.gather(one.result(), other.result())
    async with coagent.connect(*place) as ws:
        tasks = await ws.board.list("done", limit=None)
        threads = {id: await (await ws.thread(id)).messages() for id in recordings}

    assert len(tasks) == len(recordings) == 100
    assert threads == recordings
    changes, calls, unknown = (
        Counter(line[1:] for line in ledger.lines() if line[0] == kind)
        for kind in ("change", "call", "unknown")
    )
    wanted = {(id, n) for id in recordings for n, message in enumerate(recordings[id]) if is_change(message)}
    assert set(changes.values()) == {1}
    assert changes.keys() | unknown.keys() == wanted
    attempts = Counter(attempt.outcome for task in tasks for attempt in task.attempts)
    assert attempts.keys() == {"done", "lost"}
    assert calls.total() - len(calls) <= attempts["lost"], "only the call under way is made again"
    assert attempts["lost"] >= WORKERS * LIVES, "kills hit running conversations"
    assert len(changes.keys() & unknown.keys()) >= WORKERS * LIVES // 2, "kills hit unrecorded changes"
