"""Writes and reads the golden files. `python -m tests.golden.recording` records the current format anew."""

import asyncio
import base64
import json
import tempfile
import zlib
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

import msgspec

import coagent
from coagent.machine import wire
from coagent.machine.fold import apply
from coagent.machine.state import State
from coagent_transports import Entry, open_transport
from tests.golden.scenario import play

FOLDER = Path(__file__).parent
URL = "memory://golden"


class Golden(NamedTuple):
    history: str
    entries: list[Entry]
    effects: list[dict]  # of each entry
    blobs: dict[str, bytes]
    state: bytes


def effects(fold):
    changes = [f"{change.kind} {change.name} {change.action}" for change in fold.changes]
    return json.loads(msgspec.json.encode({"outcomes": fold.outcomes, "changes": changes}))


def load(format=wire.FORMAT):
    head, *lines = map(json.loads, (FOLDER / f"format-{format}.jsonl").read_text().splitlines())
    entries = [line for line in lines if "position" in line]
    return Golden(
        head["history"],
        [Entry(line["position"], line["timestamp"], bytes.fromhex(line["entry"])) for line in entries],
        [line["effects"] for line in entries],
        {line["blob"]: _expand(line["data"]) for line in lines if "blob" in line},
        _expand(head["state"]),
    )


def _shrink(data):
    return base64.b64encode(zlib.compress(data)).decode()


def _expand(text):
    return zlib.decompress(base64.b64decode(text))


class Hoarder:
    """Keeps everything, and takes only small entries, so that some batches go in parts."""

    max_entry = 2000

    def __init__(self, real):
        self._real = real

    def __getattr__(self, name):
        return getattr(self._real, name)

    async def trim(self, _):
        pass

    delete_blob = trim


async def record():
    async def opener():
        return Hoarder(await open_transport(URL, "default"))

    store, state, lines = await opener(), State(), []
    with tempfile.TemporaryDirectory() as folder:
        tuning = coagent.Tuning(merge_after=3, outbox=Path(folder))
        await play(lambda agent: coagent.connect(opener, agent=agent, tuning=tuning), Path(folder))
    async with aclosing(store.follow()) as runs:
        while state.position < await store.newest():
            for position, timestamp, data in await anext(runs):
                done = effects(apply(state, position, timestamp, data)[1])
                lines.append(
                    {"position": position, "effects": done, "timestamp": timestamp, "entry": data.hex()}
                )
    lines += [
        {"blob": name, "data": _shrink(await store.get_blob(name))} for name in await store.list_blobs()
    ]
    head = {"history": store.history, "state": _shrink(wire.encode(state))}
    (FOLDER / f"format-{wire.FORMAT}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in [head, *lines]))


if __name__ == "__main__":
    asyncio.run(record())
