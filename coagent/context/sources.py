"""Reading each kind of source, but for threads, as items."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from coagent import values
from coagent.board.claim import Claim
from coagent.board.task import Task
from coagent.callbacks import as_async
from coagent.context.items import Item, Passage, Retriever
from coagent.context.messages import plain
from coagent.documents import Case, Fact
from coagent.errors import InvalidValue
from coagent.records import Record

if TYPE_CHECKING:
    from coagent.workspace import Workspace


async def read_source(source: object, query: str, workspace: Workspace) -> list[Item]:
    match source:
        case str():
            return [Item("string", "string", source[:40], source)] if source else []
        case Case():
            return list(_case(source))
        case Record():
            return [await _record(source, workspace)]
        case Claim():
            inputs = source.inputs.items()
            origin = f"task {source.task.id}"
            found = [Item("input", origin, id, plain(result), f"result of {id}") for id, result in inputs]
            return [*_task(source.task), *found]
        case Task():
            return list(_task(source))
        case Passage():
            return [_passage(source)]
        case Retriever():
            passages = await as_async(source.retrieve)(query)
            if not isinstance(passages, Iterable):
                raise InvalidValue(f"retrieve() must return Passage objects, not {type(passages).__name__}.")
            # Its own order is kept as a score, since it may match by more than words.
            return [_passage(each).but(score=1 / rank) for rank, each in enumerate(passages, 1)]
        case Awaitable():
            raise InvalidValue(f"A source is a {type(source).__name__}. Did you forget await?")
    raise InvalidValue(
        "A source must be a case, thread, record, claim, task, str, Passage or retriever, "
        f"not {type(source).__name__}."
    )


def _case(case: Case) -> Iterator[Item]:
    source = f"case {case.name}"
    for field in case.fields():
        if facts := case.peek(field):
            yield fact_item(case, facts)
    for field, facts in case.expired().items():  # by name only: no stage gets an old value as text
        yield Item("expired", source, field, "", field, case=case, facts=tuple(facts))
    for name in case.sets():
        yield Item("set", source, name, plain(case.members(name)), name)
    for name in case.counters():
        yield Item("counter", source, name, plain(case.count(name)), name)
    for name in case.texts():
        yield Item("text", source, name, case.text(name).peek(), name)
    for note in case.notes():
        yield Item("note", source, note.id, note.text, f"note by {note.author}, {note.time:%F}", note.time)


def fact_item(case: Case, facts: Sequence[Fact]) -> Item:
    """One field, from all its current values."""
    field, newest = facts[0].field, max(fact.time for fact in facts)
    item = Item("fact", f"case {case.name}", field, "", field, newest, case=case, facts=tuple(facts))
    if len(facts) == 1 or len({values.fingerprint(fact.value) for fact in facts}) == 1:
        return item.but(text=_attributed(facts[-1]))
    return item.but(
        kind="conflict", text="\n".join(["CONFLICT, writers disagree:", *map(_attributed, facts)])
    )


def _attributed(fact: Fact) -> str:
    source = f", from {fact.source}" if fact.source else ""
    return f"{plain(fact.value)} (by {fact.author}, {fact.time:%F}{source})"


async def _record(held: Record, workspace: Workspace) -> Item:
    record = await workspace.records.get(held.key)  # the caller's copy may have been replaced since
    if record is None:
        return Item("expired", "records", held.key, "", held.key)
    return Item("record", "records", record.key, plain(record.value), record.key, record.time)


def _task(task: Task) -> Iterator[Item]:
    source = f"task {task.id}"
    details = {"payload": task.payload, "result": task.result}
    lines = [f"{name}: {plain(value)}" for name, value in details.items() if value is not None]
    yield Item("task", source, task.id, "\n".join([task.title, *lines]), "task")
    for number, attempt in enumerate(task.attempts, 1):
        if attempt.outcome != "done":
            text = f"{attempt.outcome}: {attempt.error}" if attempt.error else attempt.outcome
            yield Item("attempt", source, str(number), text, f"attempt {number} by {attempt.agent}")


def _passage(passage: object) -> Item:
    match passage:
        case Passage(str(text), str(source), datetime() | None as fetched):
            fetched = (fetched or datetime.now(UTC)).astimezone(UTC)
            return Item(
                "passage", "retrieved", source, text, f"{source}, fetched {fetched:%F %R} UTC", fetched
            )
    raise InvalidValue(f"Expected Passage(text: str, source: str, fetched: datetime), not {passage!r:.80}.")
