"""A workspace with something of every kind in it, and ways to look at the store underneath."""

import resource
import subprocess
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from random import Random

from coagent import Tuning
from coagent.limits import MIB
from coagent_transports import Trimmed, open_transport

OFTEN = Tuning(compact_after=4096, merge_after=5)
LARGE = Random(0).randbytes(100_000)  # goes to a blob


async def fill(ws):
    await ws.records.put("small", {"n": 1, "text": "a value that stays in memory"})
    await ws.records.put("large", LARGE)
    await ws.records.increment("spent", 5, key="once")
    await ws.board.add("Done", id="done", payload="the payload of a finished task")
    await ws.board.add("Ready", id="ready", payload=LARGE, after=["done"])
    await (await ws.board.claim("done")).complete("the result of a finished task")
    (await ws.board.card("ready")).note("on the card")
    case = await ws.case("ticket")
    case.set("refund", 40)
    for number in range(8):
        case.note(f"note {number}")
    case.text("summary").append("Refund sent")
    await ws.artifacts.put("small", b"the first version of an artifact")
    await ws.artifacts.put("large", LARGE)
    await (await ws.thread("chat")).append("a message that is long enough to be packed", LARGE)
    async with ws.run("run") as run:
        await run.step("step", str, "the result of a step")
    await ws.flush()


async def contents(ws):
    """Everything that users can read, as plain data."""
    await ws.refresh()
    tasks = await ws.board.list(limit=None)
    cases = {name: await ws.case(name) for name in await ws.cases()}
    threads = {name: await ws.thread(name) for name in await ws.threads()}
    return {
        "threads": {name: await thread.history() for name, thread in threads.items()},
        "runs": [await ws.runs.get(run.id) for run in await ws.runs.list()],
        "records": {r.key: (r.value, r.version, r.author, r.time) for r in await ws.records.list()},
        "tasks": {t.id: (t.title, t.status, t.payload, t.result, t.attempts) for t in tasks},
        "cards": {t.id: (await ws.board.card(t.id)).notes() for t in tasks},
        "cases": {name: (c.facts(), c.notes(), str(c.text("summary"))) for name, c in cases.items()},
        "artifacts": {a: await ws.artifacts.get(a.name) for a in await ws.artifacts.list()},
    }


def texts(case):
    return [note.text for note in case.notes()]


@asynccontextmanager
async def store(url, workspace="default"):
    transport = await open_transport(str(url), workspace)
    try:
        yield transport
    finally:
        await transport.close()


async def blob_names(url, workspace, prefix=""):
    async with store(url, workspace) as transport:
        return await transport.list_blobs(prefix)


async def is_trimmed(url, workspace, position=1):
    async with store(url, workspace) as transport, aclosing(transport.follow(position - 1)) as runs:
        try:
            await anext(runs)
        except Trimmed:
            return True
    return False


def flipped(data, index=-1):
    changed = bytearray(data)
    changed[index] ^= 1
    return bytes(changed)


def file_bytes(path):
    """A SQLite file with its WAL. Another process reads them: a close here would drop SQLite's locks."""
    files = [file for file in (Path(path), Path(f"{path}-wal")) if file.exists()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def cap_memory(mebibytes):
    """Let this process's data grow by that much and no more. Past it, Python raises MemoryError."""
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + mebibytes * MIB, resource.RLIM_INFINITY))
