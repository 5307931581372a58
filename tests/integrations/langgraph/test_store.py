import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

import coagent
import coagent.sync
from coagent.integrations.langgraph import CoagentStore, blocking
from tests.support.processes import children

NAMESPACES = [("a",), ("a", "b"), ("a", "b", "c"), ("ab",), ("a", "-"), ("a/é", "b")]
FILTERS = [None, {"n": 1}, {"n": {"$gte": 2}}, {"n": {"$ne": 0}}, {"more": {"tags": ["x", 1]}}]


def embed(texts):
    return [[random.Random(f"{text}{axis}").randrange(1, 999) for axis in range(4)] for text in texts]


INDEX = {"dims": 4, "embed": embed, "fields": ["text"]}


@pytest.fixture
async def ws(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        yield ws


def plain(result):
    if isinstance(result, list):
        return sorted(map(plain, result), key=repr)
    if hasattr(result, "key"):
        return result.namespace, result.key, result.value, round(getattr(result, "score", 0) or 0, 5)
    return result


async def test_it_answers_as_langgraphs_own_store_does(ws):
    stores, dice = (CoagentStore(ws, index=INDEX), InMemoryStore(index=INDEX)), random.Random(1)
    for step in range(120):
        namespace, key, n = (
            dice.choice(NAMESPACES),
            dice.choice(["k", ".k", "k..b", "", "k/"]),
            dice.randrange(4),
        )
        value = {"text": f"text {step}", "n": n, "more": {"tags": ["x", n]}}
        ops = [
            PutOp(namespace, key, value if step % 5 else None),
            GetOp(namespace, key),
            SearchOp(namespace[:n], dice.choice(FILTERS), limit=99),
            SearchOp(namespace[:n], dice.choice(FILTERS), limit=2, offset=n, query="query"),
        ]
        ours, theirs = [list(map(plain, await store.abatch(ops))) for store in stores]
        assert ours == theirs, step

    for conditions in (None, [("prefix", ("a",))], [("suffix", ("b",))], [("prefix", ("*", "b"))]):
        for depth, limit, offset in ((None, 99, 0), (1, 99, 0), (2, 2, 1)):
            op = ListNamespacesOp(
                conditions and [MatchCondition(*c) for c in conditions], depth, limit, offset
            )
            assert await stores[0].abatch([op]) == stores[1].batch([op])


async def test_items_keep_their_order_and_creation_time(ws):
    store = CoagentStore(ws)
    for key in "cab":
        await store.aput(("notes",), key, {})
    first = await store.aget(("notes",), "c")
    await store.aput(("notes",), "c", {"n": 1})

    found = await store.asearch(("notes",))
    assert [item.key for item in found] == ["c", "a", "b"]
    assert first.created_at == found[0].created_at < found[0].updated_at
    assert [item.key for item in await store.asearch((), filter={"n": {"$gt": 0}})] == ["c"]


async def test_an_item_expires_unless_it_is_read(ws):
    store = CoagentStore(ws, ttl={"default_ttl": 60})
    await store.aput(("notes",), "kept", {})
    [before] = await ws.records.list()
    await store.aget(("notes",), "kept", refresh_ttl=False)
    assert await ws.records.list() == [before]
    await store.aget(("notes",), "kept")
    assert (await ws.records.get(before.key)).expires > before.expires

    changes = ws.watch()
    await store.aput(("notes",), "brief", {}, ttl=0.002)
    async for event in changes:
        if event.action == "expired":
            break
    assert await store.aget(("notes",), "brief") is None


def add_one(value):
    return {"n": value["n"] + 1}


async def add_two_hundred(parent, index, url, workspace):
    async with coagent.connect(url, workspace) as ws:
        store = CoagentStore(ws)
        await parent.ready()
        for _ in range(50):
            await asyncio.gather(
                *(store.aupdate(("totals",), "n", add_one, default={"n": 0}) for _ in range(4))
            )


async def test_800_of_800_concurrent_additions_are_kept(shared_url, workspace):
    with children(4, add_two_hundred, shared_url, workspace) as adders:
        await adders.start_together()
        await adders.results()

    async with coagent.connect(shared_url, workspace) as ws:
        assert (await CoagentStore(ws).aget(("totals",), "n")).value == {"n": 800}


def test_updates_from_threads_are_kept_and_indexed(url, workspace):
    def grow(value):
        return {"text": value.get("text", "") + "x"}

    with coagent.sync.connect(url, workspace) as ws, ThreadPoolExecutor(4) as pool:
        store = CoagentStore(ws, index=INDEX)
        list(pool.map(lambda _: store.update(("notes",), "k", grow), range(19)))
        assert asyncio.run(store.aupdate(("notes",), "k", grow)) == {"text": "x" * 20}

        assert store.search(("notes",), query="x" * 20)[0].score == pytest.approx(1)


async def test_bad_input_is_refused_and_changes_nothing(ws):
    store = CoagentStore(ws)
    with pytest.raises(coagent.InvalidValue, match="must return"):
        await store.aupdate(("notes",), "k", lambda value: value.update(n=1))
    with pytest.raises(InvalidNamespaceError):
        await store.aupdate(("a.b",), "k", dict)
    with pytest.raises(coagent.InvalidValue, match="object"):
        await store.abatch([PutOp(("notes",), "good", {}), PutOp(("notes",), "bad", {"x": object()})])

    assert await store.alist_namespaces() == []


async def test_a_sync_graph_on_the_workspaces_own_loop_fails_rather_than_hangs(ws, monkeypatch):
    monkeypatch.setattr(blocking, "PATIENCE", 0.05)
    builder = StateGraph(dict)
    for name in "ab":
        builder.add_node(name, lambda _: get_store().put(("notes",), "k", {})).add_edge(START, name)

    with pytest.raises(coagent.InvalidState, match="ainvoke"):
        builder.compile(store=CoagentStore(ws)).invoke({})


async def test_an_update_keeps_an_items_own_ttl_and_gives_a_new_item_the_default(ws):
    store = CoagentStore(ws, ttl={"default_ttl": 60})
    await store.aput(("notes",), "own", {"n": 0}, ttl=600)
    await store.aput(("notes",), "unending", {"n": 0}, ttl=None)
    for key in ("new", "own", "unending"):
        await store.aupdate(("notes",), key, add_one, default={"n": 0})

    new, own, unending = await ws.records.list()
    assert [record.value["ttl"] for record in (new, own, unending)] == [60, 600, None]
    assert round((own.expires - new.expires).total_seconds() / 3600) == 9
    assert unending.expires is None
