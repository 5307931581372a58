"""The store's items, each a record, and the operations on them."""

import asyncio
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp
from langgraph.store.memory import _compare_values, _cosine_similarity, _does_match

from coagent import LeaseHeld, Record, VersionConflict, Workspace

PREFIX = "langgraph/store/"

Vector = list[float]
Stored = dict[str, Any]


def _folder(namespace: Sequence[str]) -> str:
    return PREFIX + "".join(f"{label}." for label in namespace)


def record_key(namespace: Sequence[str], key: str) -> str:
    """Labels are never empty and hold no dot, so two dots end the namespace."""
    return f"{_folder(namespace)}.{key}"


def _place(record: Record) -> tuple[tuple[str, ...], str]:
    labels, _, key = f".{record.key.removeprefix(PREFIX)}".partition("..")
    return tuple(labels.split(".")[1:]), key


def seconds(minutes: float | None) -> float | None:
    return None if minutes is None else 60 * minutes


def stored(old: Stored | None, op: PutOp, vectors: Sequence[Vector], now: datetime) -> Stored:
    return {
        "value": dict(op.value or {}),
        "created": old["created"] if old else now,
        "updated": now,
        "ttl": op.ttl,
        "index": op.index,
        "vectors": [array("f", vector).tobytes() for vector in vectors],
    }


def _fields(record: Record) -> dict[str, Any]:
    (namespace, key), item = _place(record), record.value
    times = {"created_at": item["created"], "updated_at": item["updated"]}
    return {"namespace": namespace, "key": key, "value": item["value"], **times}


async def perform(ws: Workspace, ops: Sequence[Op], vectors: Mapping[int, Sequence[Vector]]) -> list[Result]:
    """`vectors` are by the operation's index. As in LangGraph's own stores, reads come before writes."""
    results: list[Result] = []
    puts: dict[str, tuple[PutOp, Sequence[Vector]]] = {}
    for at, op in enumerate(ops):
        if isinstance(op, GetOp):
            record = await ws.records.get(record_key(op.namespace, op.key))
            results.append(Item(**_fields(record)) if record else None)
            if record and op.refresh_ttl:
                await _prolong(ws, record)
        elif isinstance(op, SearchOp):
            results.append(await _search(ws, op, vectors.get(at)))
        elif isinstance(op, ListNamespacesOp):
            results.append(await _namespaces(ws, op))
        else:
            puts[record_key(op.namespace, op.key)] = op, vectors.get(at, ())
            results.append(None)
    if puts:
        await _write(ws, puts)
    return results


async def _write(ws: Workspace, puts: Mapping[str, tuple[PutOp, Sequence[Vector]]]) -> None:
    while True:
        with suppress(VersionConflict):
            async with ws.transaction() as tx:
                for key, (op, vectors) in puts.items():
                    old = await tx.get(key)
                    if op.value is not None:
                        item = stored(old.value if old else None, op, vectors, datetime.now(UTC))
                        tx.put(key, item, ttl=seconds(op.ttl))
                    elif old:
                        tx.delete(key)
            return


async def _prolong(ws: Workspace, record: Record) -> None:
    if (ttl := seconds(record.value["ttl"])) is not None:
        with suppress(VersionConflict, LeaseHeld):  # whoever writes it prolongs it
            await ws.records.put(record.key, record.value, version=record.version, ttl=ttl)


def _passes(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    try:
        return all(_compare_values(value.get(field), wanted) for field, wanted in filter.items())
    except TypeError:  # "$gt" on an item that lacks the field
        return False


async def _search(ws: Workspace, op: SearchOp, query: Sequence[Vector] | None) -> list[SearchItem]:
    records = await ws.records.list(_folder(op.namespace_prefix))
    found = [record for record in records if _passes(record.value["value"], op.filter or {})]
    found.sort(key=lambda record: record.value["created"])
    scores: dict[str, float] = {}
    if query:
        for record in found:
            vectors = [array("f", data).tolist() for data in record.value["vectors"]]
            if comparable := [vector for vector in vectors if len(vector) == len(query[0])]:
                scores[record.key] = max(_cosine_similarity(query[0], comparable))
        found.sort(key=lambda record: -scores.get(record.key, -2))
    page = found[op.offset : op.offset + op.limit]
    if op.refresh_ttl:
        await asyncio.gather(*(_prolong(ws, record) for record in page if record.value["ttl"]))
    return [SearchItem(**_fields(record), score=scores.get(record.key)) for record in page]


async def _namespaces(ws: Workspace, op: ListNamespacesOp) -> list[tuple[str, ...]]:
    found: set[tuple[str, ...]] = set()
    after = None
    while first := await ws.records.list(PREFIX, after=after, limit=1, fresh=after is None):
        namespace = _place(first[0])[0]
        if all(_does_match(condition, namespace) for condition in op.match_conditions or ()):
            found.add(namespace[: op.max_depth])
        after = f"{_folder(namespace)}/"  # "/" follows ".", so this passes over the namespace's own items
    return sorted(found)[op.offset : op.offset + op.limit]
