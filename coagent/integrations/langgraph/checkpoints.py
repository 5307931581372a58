"""What the saver does, written once, for the workspace's own event loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from coagent import InvalidValue, Workspace
from coagent.integrations.langgraph.entries import Entry, Saved, Value, Write, Written, values_in
from coagent.integrations.langgraph.journal import PREFIX, Journal, Judge, portions
from coagent.integrations.langgraph.pieces import Piece
from coagent.integrations.langgraph.removal import remove
from coagent.integrations.langgraph.serializer import WithoutPickle
from coagent.integrations.langgraph.succession import against_checkpoint, against_writes, as_loaded, run_of
from coagent.limits import MIB

OPEN_JOURNALS = 256
OPEN_BYTES = 64 * MIB


def _config(thread_id: Any, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


def _place(config: RunnableConfig) -> tuple[Any, str, str | None]:
    given = config.get("configurable", {})
    if given.get("thread_id") is None:
        raise InvalidValue('A checkpoint needs a thread: pass {"configurable": {"thread_id": ...}}.')
    return given["thread_id"], given.get("checkpoint_ns") or "", given.get("checkpoint_id") or None


class Checkpoints:
    def __init__(
        self, ws: Workspace, serde: SerializerProtocol, journals: dict[str, Journal], salt: int
    ) -> None:
        self._ws, self._serde, self._journals, self._salt = ws, WithoutPickle(serde), journals, salt

    def _journal(self, thread_id: Any) -> Journal:
        journals, name = self._journals, str(thread_id)
        if (journal := journals.pop(name, None)) is None:
            journal, size = Journal(self._ws, name), sum(other.size for other in journals.values())
            while len(journals) >= OPEN_JOURNALS or size > OPEN_BYTES:
                size -= journals.pop(next(iter(journals))).size
        journals[name] = journal
        return journal

    async def _thread_ids(self) -> list[str]:
        return [unquote(record.key.removeprefix(PREFIX)) for record in await self._ws.records.list(PREFIX)]

    def _build(self, journal: Journal, value: Value) -> Any:
        return journal.pieces.build(journal.shelf.piece(value), self._serde)

    def _pending(self, journal: Journal, writes: list[Write]) -> list[PendingWrite]:
        return [(write.task, write.channel, self._build(journal, write.value)) for write in writes]

    async def get(self, config: RunnableConfig, fresh: bool = True) -> CheckpointTuple | None:
        thread_id, ns, id = _place(config)
        journal = self._journal(thread_id)
        if run_of(config, self._salt) and not ns:
            await journal.settle()

        async def load() -> CheckpointTuple | None:
            if (saved := await journal.find(ns, id)) is None:
                return None
            writes, found = journal.index.writes(ns, saved.id), _config(thread_id, ns, saved.id)
            if run_of(config, self._salt):
                found["configurable"] |= as_loaded(journal.index, saved, is_chosen=bool(id))
            await journal.shelf.fetch([*saved.values.values(), *(write.value for write in writes)])
            checkpoint = self._serde.loads_typed(saved.rest)
            checkpoint.update(
                id=saved.id,
                channel_versions=dict(saved.versions),
                channel_values={name: self._build(journal, value) for name, value in saved.values.items()},
            )
            return CheckpointTuple(
                found,
                checkpoint,
                self._serde.loads_typed(saved.metadata),
                _config(thread_id, ns, saved.parent) if saved.parent else None,
                self._pending(journal, writes),
            )

        return await journal.run(load, fresh=fresh)

    async def history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        thread_id, ns, id = _place(config)
        journal = self._journal(thread_id)

        async def load() -> dict[str, DeltaChannelHistory]:
            if (saved := await journal.find(ns, id)) is None:
                return {channel: {"writes": []} for channel in channels}
            pasts, least = journal.index.pasts(saved, channels)
            while await journal.read_back_to(least):
                pasts, least = journal.index.pasts(saved, channels)
            found: dict[str, DeltaChannelHistory] = {}
            for channel, past in pasts.items():
                seeds = [] if past.seed is None else [past.seed]
                await journal.shelf.fetch([*seeds, *(write.value for write in past.writes)])
                found[channel] = {"writes": self._pending(journal, past.writes)}
                if seeds:
                    found[channel]["seed"] = self._build(journal, past.seed)
            return found

        return await journal.run(load)

    async def matching(
        self,
        config: RunnableConfig | None,
        filter: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> list[RunnableConfig]:
        """Newest first. The caller loads them one at a time, since each is as large as the whole state."""
        given = config.get("configurable", {}) if config else {}
        ns, id, below = (
            given.get("checkpoint_ns"),
            given.get("checkpoint_id"),
            get_checkpoint_id(before) if before else None,
        )

        def matches(saved: Saved) -> bool:
            if ns not in (None, saved.ns) or (id and saved.id != id) or (below and saved.id >= below):
                return False
            metadata = self._serde.loads_typed(saved.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        async def search(journal: Journal) -> list[Saved]:
            await journal.read_back_to("")
            return [saved for saved in journal.index.saved.values() if matches(saved)]

        found: list[tuple[Saved, Any]] = []
        for thread_id in [given["thread_id"]] if "thread_id" in given else await self._thread_ids():
            journal = self._journal(thread_id)
            found += [(saved, thread_id) for saved in await journal.run(partial(search, journal))]
        found.sort(key=lambda pair: pair[0].id, reverse=True)
        return [_config(thread, saved.ns, saved.id) for saved, thread in found[: limit and max(limit, 0)]]

    async def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, ns, parent_id = _place(config)
        journal, serde = self._journal(thread_id), self._serde
        rest: dict[str, Any] = dict(checkpoint)
        id, values, versions = rest.pop("id"), rest.pop("channel_values"), dict(rest.pop("channel_versions"))

        async def unchanged() -> dict[str, Piece]:
            if not parent_id or (parent := await journal.find(ns, parent_id)) is None:
                return {}
            await journal.shelf.fetch(parent.values.values())  # changed channels share most pieces, too
            return {
                name: journal.shelf.piece(value)
                for name, value in parent.values.items()
                if name not in new_versions
                and name in versions
                and versions[name] == parent.versions.get(name)
            }

        known = await journal.run(unchanged, fresh=False)
        pieces = {name: known.get(name) or journal.pieces.cut(value, serde) for name, value in values.items()}
        described = serde.dumps_typed(get_serializable_checkpoint_metadata(config, metadata))
        run, source = run_of(config, self._salt), metadata.get("source", "")
        saved = Saved(ns, id, parent_id, serde.dumps_typed(rest), described, versions, pieces, run)
        judge = Judge(run, partial(against_checkpoint, journal, config, saved, source))
        await journal.append([saved], judge if run or source == "update" else None)
        return _config(thread_id, ns, id)

    async def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        thread_id, ns, id = _place(config)
        if id is None:
            raise InvalidValue("Writes belong to a checkpoint, but the config has no checkpoint_id.")
        journal, serde, run = self._journal(thread_id), self._serde, run_of(config, self._salt)
        cut = [
            Write(
                task, path, WRITES_IDX_MAP.get(channel, slot), channel, journal.pieces.cut(value, serde), run
            )
            for slot, (channel, value) in enumerate(writes)
        ]
        judge = Judge(run, partial(against_writes, journal, config, id, run))
        is_judged = run and not ns and any(write.is_progress for write in cut)
        await journal.append([Written(ns, id, cut)], judge if is_judged else None)

    async def copy(self, source_id: str, target_id: str) -> None:
        source = self._journal(source_id)

        async def everything() -> list[Entry]:
            await source.read_back_to("")
            return await source.portable([*source.index.written(), *source.index.saved.values()])

        entries = sorted(await source.run(everything), key=lambda entry: entry.id)
        seen: set[Piece] = set()

        def new_bytes(pieces: Sequence[Piece]) -> int:
            new = [piece for piece in pieces if piece not in seen]
            seen.update(new)
            return sum(piece.weight + len(piece.data[1]) + new_bytes(piece.parts) for piece in new)

        target = self._journal(target_id)
        for some in portions(entries, lambda entry: 1000 + new_bytes(values_in([entry]))):
            await target.append(some)

    async def delete(self, thread_id: str) -> None:
        journal = self._journal(thread_id)
        await journal.run(lambda: journal.replace([]))

    async def delete_runs(self, run_ids: Sequence[str]) -> None:
        runs = {str(id) for id in _several(run_ids, "run_ids")}

        def doomed(saved: Saved) -> bool:
            run = self._serde.loads_typed(saved.metadata).get("run_id")
            return run is not None and str(run) in runs

        for thread_id in await self._thread_ids() if runs else ():
            await remove(self._journal(thread_id), doomed, self._serde)

    async def prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidValue(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        for thread_id in _several(thread_ids, "thread_ids"):
            if strategy == "delete":
                await self.delete(thread_id)
            else:
                journal = self._journal(thread_id)
                await remove(journal, partial(_is_superseded, journal), self._serde)


def _is_superseded(journal: Journal, saved: Saved) -> bool:
    return saved.id != journal.index.latest[saved.ns]


def _several(ids: Sequence[str], what: str) -> Sequence[str]:
    if isinstance(ids, str):
        raise InvalidValue(f"{what} must be a list of ids, not one string.")
    return ids
