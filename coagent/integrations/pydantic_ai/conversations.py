"""Pydantic AI's conversation store.

A conversation is a record, and its own messages are a thread, its *log*. Pydantic AI asks for a message by
id alone, so a small record says where each is. A fork reads its source's log, which lasts while it is used.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter

from coagent import NotFound, Record, Transaction, VersionConflict, Workspace
from coagent.loops import AnyWorkspace, Loop

T = TypeVar("T")

CONVERSATION = "pydantic-ai/conversations/"
ENTRY = "pydantic-ai/entries/"  # its log and index
LOG = "pydantic-ai/logs/"  # a thread, and a record of how many use it and which logs it continues
ERASING = "pydantic-ai/erasing/"  # logs that nobody uses, until they are gone
ERASED_AT_ONCE = 1000

_RECORD = TypeAdapter(ConversationRecord)


def _record(stored: Record) -> ConversationRecord:
    return _RECORD.validate_json(stored.value["record"])


def _fields(record: ConversationRecord) -> dict[str, Any]:
    text = _RECORD.dump_json(record).decode()
    return {"record": text, "scope": record.scope, "updated": record.updated_at.timestamp()}


class CoagentConversationStore(ConversationStore):
    def __init__(self, ws: AnyWorkspace) -> None:
        self._loop = Loop(ws)

    async def _transact(self, change: Callable[[Transaction], Awaitable[T]]) -> T:
        async def until_it_commits(ws: Workspace) -> T:
            while True:
                with suppress(VersionConflict):
                    async with ws.transaction() as tx:
                        return await change(tx)

        return await self._loop.run(until_it_commits)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        stored = await self._loop.run(lambda ws: ws.records.get(CONVERSATION + conversation_id))
        return _record(stored) if stored else None

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        every = await self._loop.run(lambda ws: ws.records.list(CONVERSATION))
        found = [stored for stored in every if scope in (None, stored.value["scope"])]
        found.sort(key=lambda stored: stored.value["updated"], reverse=True)
        return [_record(stored) for stored in found[:limit]]

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        if head_id is None:
            return []
        return [
            ConversationEntry(
                id=entry["id"],
                parent_id=entry["parent"],
                message=ModelMessagesTypeAdapter.validate_json(entry["message"])[0],
            )
            for entry in await self._loop.run(lambda ws: _ancestry(ws, head_id, limit))
        ]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        id = record.conversation_id
        messages = [ModelMessagesTypeAdapter.dump_json([entry.message]).decode() for entry in new_entries]
        anchor = new_entries[0].parent_id if new_entries else record.head_id

        async def write(tx: Transaction) -> None:
            stored = await tx.get(CONVERSATION + id)
            old = _record(stored) if stored else None
            if (old.revision if old else None) != expected_revision:
                raise ConversationConflict(id)
            log, length = (stored.value["log"], stored.value["length"]) if stored else (uuid4().hex, 0)
            if not stored:
                tx.put(LOG + log, {"users": 1, "continues": []})
            if anchor is not None:
                if (place := await tx.get(ENTRY + anchor)) is None:
                    raise ConversationConflict(id)
                if place.value[0] != log and not await _continue(tx, log, place.value[0]):
                    raise ConversationConflict(id)
            for index, (entry, message) in enumerate(zip(new_entries, messages, strict=True), length):
                if await tx.get(ENTRY + entry.id):
                    raise ConversationConflict(id, message=f"Entry {entry.id!r} is stored already.")
                tx.put(ENTRY + entry.id, [log, index])
                tx.append(LOG + log, {"id": entry.id, "parent": entry.parent_id, "message": message})
            new = replace(record, title=old.title, metadata=old.metadata) if old else record
            tx.put(CONVERSATION + id, {**_fields(new), "log": log, "length": length + len(new_entries)})

        await self._transact(write)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        async def write(tx: Transaction) -> ConversationRecord:
            stored = await _at_revision(tx, conversation_id, expected_revision)
            record = _record(stored)
            if any(getattr(record, field) != value for field, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            record = replace(record, **details)
            tx.put(stored.key, {**stored.value, **_fields(record)})
            return record

        return await self._transact(write)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Erases its messages too: at once, or with the last fork that shares any of them."""

        async def delete(tx: Transaction) -> None:
            stored = await _at_revision(tx, conversation_id, expected_revision)
            tx.delete(stored.key)
            own = await tx.get(LOG + stored.value["log"])
            for log in [stored.value["log"], *own.value["continues"]] if own else ():
                if (use := await tx.get(LOG + log)) and use.value["users"] > 1:
                    tx.put(use.key, {**use.value, "users": use.value["users"] - 1})
                elif use:
                    tx.delete(use.key)
                    tx.put(ERASING + log, None)

        await self._transact(delete)
        await self._loop.run(_erase_unused_logs)


async def _at_revision(tx: Transaction, conversation_id: str, revision: str) -> Record:
    stored = await tx.get(CONVERSATION + conversation_id)
    if stored is None or _record(stored).revision != revision:
        raise ConversationConflict(conversation_id)
    return stored


async def _continue(tx: Transaction, log: str, source: str) -> bool:
    """Count `log` among the users of `source` and of what that continues, unless it is gone."""
    own, theirs = await tx.get(LOG + log), await tx.get(LOG + source)
    if own is None or theirs is None:
        return False
    known = [log, *own.value["continues"]]
    if new := [other for other in (source, *theirs.value["continues"]) if other not in known]:
        for other in new:
            if use := await tx.get(LOG + other):
                tx.put(use.key, {**use.value, "users": use.value["users"] + 1})
        tx.put(own.key, {**own.value, "continues": [*own.value["continues"], *new]})
    return True


async def _ancestry(ws: Workspace, head_id: str, limit: int | None) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    nearby: dict[str, dict[str, Any]] = {}
    id: str | None = head_id
    while id is not None and id not in found and len(found) != limit:
        if id not in nearby and (place := await ws.records.get(ENTRY + id)):
            log, end = place.value[0], place.value[1] + 1
            start = 0 if limit is None else max(end - (limit - len(found)), 0)
            messages = await (await ws.thread(LOG + log)).history(start, end, fresh=False)
            nearby = {message.value["id"]: message.value for message in messages}
        if id not in nearby:
            raise NotFound("conversation entry", id)
        found[id] = nearby[id]
        id = found[id]["parent"]
    return list(reversed(found.values()))


async def _erase_unused_logs(ws: Workspace) -> None:
    """Also finishes what a crashed process began."""
    for mark in await ws.records.list(ERASING):
        thread = await ws.thread(LOG + mark.key.removeprefix(ERASING))
        with suppress(VersionConflict, NotFound):  # another process is at it too
            for start in range(0, length := (await thread.info()).length, ERASED_AT_ONCE):
                async with ws.transaction() as tx:
                    for message in await thread.history(start, start + ERASED_AT_ONCE):
                        if await tx.get(key := ENTRY + message.value["id"]):
                            tx.delete(key)
            if length:
                await ws.delete("thread", thread.name)
            await ws.records.delete(mark.key, version=mark.version)
