"""Case files beside pycrdt-websocket: processes edit one document until each sees every edit."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from benchmarks.processes import alone, meet, now, together
from benchmarks.rows import Beats, Peer, Row, Sample, Trial, check
from coagent_transports.local.ports import Port

EDITORS = 4
Span = tuple[float, float]


def edits(trial: Trial, editor: int) -> dict[str, int]:
    return {f"{editor}-{number}": number for number in range(trial.count(2_000))}


def all_edits(trial: Trial) -> dict[str, int]:
    return {key: value for editor in range(EDITORS) for key, value in edits(trial, editor).items()}


async def edit(
    trial: Trial, editor: int, write: Callable[[str, int], Any], read: Callable[[str], Any]
) -> Span:
    """Each editor's edits arrive in order, so its last one stands for all. The caller checks them."""
    mine, last = edits(trial, editor), [next(reversed(edits(trial, other))) for other in range(EDITORS)]
    await meet()
    start = now()
    for key, value in mine.items():
        write(key, value)
        await asyncio.sleep(0)
    while any(read(key) is None for key in last):
        await asyncio.sleep(0.002)
    return start, now()


async def case_editor(trial: Trial, editor: int) -> Span:
    async with trial.connect() as ws:
        case = await ws.case("case")
        start, _ = await edit(trial, editor, case.set, case.get)
        await ws.flush()
        end = now()
        await meet()
        check(case.facts() == all_edits(trial), "each process has every edit")
    return start, end


async def stored_facts(trial: Trial) -> Any:
    async with trial.connect() as ws:
        return (await ws.case("case")).facts()


def until_agreed(spans: list[Span]) -> float:
    return max(end for _, end in spans) - min(start for start, _ in spans)


def ours(trial: Trial) -> Sample:
    spans = together(*(partial(case_editor, trial, editor) for editor in range(EDITORS)))
    stored, made = alone(stored_facts, trial), all_edits(trial)
    check(stored == made, "every edit is stored")
    return {"s": until_agreed(spans), "% stored by then": 100 * len(stored) / len(made)}


class Channel:
    """A connection of the `websockets` library, in the shape that pycrdt asks for."""

    path = "case"

    def __init__(self, socket: Any) -> None:
        self.send, self.recv = socket.send, socket.recv

    def __aiter__(self) -> Any:
        return self

    async def __anext__(self) -> Any:
        from websockets import ConnectionClosed

        try:
            return await self.recv()
        except ConnectionClosed:
            raise StopAsyncIteration from None


def count_updates(trial: Trial) -> int:
    with closing(sqlite3.connect(trial.url)) as file:
        return int(file.execute("SELECT count(*) FROM yupdates").fetchone()[0])


async def room_server(trial: Trial, port: int) -> int:
    """How many updates its store holds when the editors agree."""
    from pycrdt.store import SQLiteYStore
    from pycrdt.websocket import YRoom
    from websockets.asyncio.server import serve

    class Store(SQLiteYStore):
        db_path = trial.url

    async with (
        YRoom(ystore=(store := Store("case"))) as room,
        serve(lambda socket: room.serve(Channel(socket)), "127.0.0.1", port, compression=None),
    ):
        await store.started.wait()
        for _ in ("listening", "connected", "agreed"):
            await meet()
        stored = await asyncio.to_thread(count_updates, trial)
        await meet()
    return stored


async def room_editor(trial: Trial, port: int, editor: int) -> Span:
    from pycrdt import Doc, Map, Provider
    from websockets.asyncio.client import connect

    doc: Any = Doc(client_id=editor + 1)
    facts = doc.get("facts", type=Map)
    await meet()
    async with (
        connect(f"ws://127.0.0.1:{port}", compression=None, proxy=None) as socket,
        Provider(doc, Channel(socket)) as provider,
    ):
        await provider.synced.wait()
        span = await edit(trial, editor, facts.__setitem__, facts.get)
        await meet()
        check(facts.to_py() == all_edits(trial), "each process has every edit")
        await meet()
    return span


def pycrdt_websocket(trial: Trial) -> Sample:
    port = Port()
    editors = (partial(room_editor, trial, port.number, editor) for editor in range(EDITORS))
    stored, *spans = together(partial(room_server, trial, port.number), *editors)
    return {"s": until_agreed(spans), "% stored by then": 100 * stored / len(all_edits(trial))}


ROWS = [
    Row(
        "edits",
        "4 processes x 2,000 case edits, until all agree",
        ours,
        (Peer("pycrdt-websocket", "sqlite", pycrdt_websocket),),
        (Beats(5, ("pycrdt-websocket",)),),
    )
]
