"""LangGraph's store interface, sync and async. Texts are embedded where the caller runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import (
    BaseStore,
    IndexConfig,
    Op,
    PutOp,
    Result,
    SearchOp,
    TTLConfig,
    _validate_namespace,
    validate_op_namespace,
)
from langgraph.store.base.embed import ensure_embeddings, get_text_at_path

from coagent import InvalidValue, Workspace
from coagent.callbacks import as_async
from coagent.integrations.langgraph import items
from coagent.integrations.langgraph.blocking import GraphLoop
from coagent.integrations.langgraph.items import Stored, Vector
from coagent.loops import AnyWorkspace

Value = dict[str, Any]


class CoagentStore(BaseStore):
    """Long-term memory that every process of the workspace shares. `index` and `ttl` are LangGraph's own."""

    supports_ttl = True

    def __init__(
        self, ws: AnyWorkspace, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None
    ) -> None:
        self._loop = GraphLoop(ws)
        self.index_config, self.ttl_config = index, ttl
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None

    def _texts(self, op: Op) -> list[str]:
        if not (self.index_config and isinstance(op, PutOp)) or op.value is None or op.index is False:
            return []
        paths = (self.index_config.get("fields") or ["$"]) if op.index is None else op.index
        return [text for path in paths for text in get_text_at_path(dict(op.value), path)]

    def _plan(self, ops: Sequence[Op]) -> tuple[dict[int, str], dict[int, list[str]]]:
        """The queries and the texts to embed, by the operation's index."""
        for op in ops:
            validate_op_namespace(op)
        queries = {at: op.query for at, op in enumerate(ops) if isinstance(op, SearchOp) and op.query}
        return queries, {at: texts for at, op in enumerate(ops) if (texts := self._texts(op))}

    def _embed(self, ops: Sequence[Op]) -> dict[int, list[Vector]]:
        queries, texts = self._plan(ops)
        if not self.embeddings:
            return {}
        vectors = _dealt(texts, self.embeddings.embed_documents(_flat(texts)) if texts else [])
        return vectors | {at: [self.embeddings.embed_query(query)] for at, query in queries.items()}

    async def _aembed(self, ops: Sequence[Op]) -> dict[int, list[Vector]]:
        queries, texts = self._plan(ops)
        if not self.embeddings:
            return {}
        vectors = _dealt(texts, await self.embeddings.aembed_documents(_flat(texts)) if texts else [])
        return vectors | {at: [await self.embeddings.aembed_query(query)] for at, query in queries.items()}

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        vectors = self._embed(listed := list(ops))
        return self._loop.block(lambda ws: items.perform(ws, listed, vectors))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        vectors = await self._aembed(listed := list(ops))
        return await self._loop.run(lambda ws: items.perform(ws, listed, vectors))

    def update(
        self,
        namespace: tuple[str, ...],
        key: str,
        fn: Callable[[Value], Value],
        *,
        default: Value | None = None,
    ) -> Value:
        """Store `fn(value)`, and return it. An absent item's value is `default`, or else `{}`.

        If another writer gets in between, `fn` is called again on the new value, so give it no side effects.
        """

        def change(old: Stored | None) -> Stored:
            op = self._changed(namespace, key, old, fn, default)
            return items.stored(old, op, self._embed([op]).get(0, ()), datetime.now(UTC))

        return self._loop.block(lambda ws: self._update(ws, namespace, key, as_async(change)))

    async def aupdate(
        self,
        namespace: tuple[str, ...],
        key: str,
        fn: Callable[[Value], Value],
        *,
        default: Value | None = None,
    ) -> Value:
        """As `update`."""
        callers_loop = asyncio.get_running_loop()

        async def change(old: Stored | None) -> Stored:
            op, vectors = self._changed(namespace, key, old, fn, default), {}
            if self.embeddings:
                embedding = asyncio.run_coroutine_threadsafe(self._aembed([op]), callers_loop)
                vectors = await asyncio.wrap_future(embedding)
            return items.stored(old, op, vectors.get(0, ()), datetime.now(UTC))

        return await self._loop.run(lambda ws: self._update(ws, namespace, key, change))

    def _changed(
        self,
        namespace: tuple[str, ...],
        key: str,
        old: Stored | None,
        fn: Callable[[Value], Value],
        default: Value | None,
    ) -> PutOp:
        value = fn(old["value"] if old else deepcopy(default or {}))
        if not isinstance(value, Mapping):
            raise InvalidValue(f"fn must return the item's new value as a dict, not {type(value).__name__}.")
        ttl = old["ttl"] if old else self._default_ttl
        return PutOp(namespace, key, value, old["index"] if old else None, ttl)

    @property
    def _default_ttl(self) -> float | None:
        return self.ttl_config.get("default_ttl") if self.ttl_config else None

    async def _update(
        self, ws: Workspace, namespace: tuple[str, ...], key: str, change: Callable[[Any], Awaitable[Stored]]
    ) -> Value:
        _validate_namespace(namespace)
        name = items.record_key(namespace, str(key))
        ttl = self._default_ttl
        if ttl is not None and (record := await ws.records.get(name)):
            ttl = record.value["ttl"]
        item = await ws.records.update(name, change, default=None, ttl=items.seconds(ttl))
        value: Value = item["value"]
        return value


def _flat(texts: dict[int, list[str]]) -> list[str]:
    return [text for some in texts.values() for text in some]


def _dealt(texts: dict[int, list[str]], vectors: list[Vector]) -> dict[int, list[Vector]]:
    if len(vectors) != (count := len(_flat(texts))):
        raise InvalidValue(f"The embedding function gave {len(vectors)} vectors for {count} texts.")
    rest = iter(vectors)
    return {at: [next(rest) for _ in some] for at, some in texts.items()}
