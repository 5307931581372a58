"""The tools for case files. One handle is kept for each, so a write replaces only what the model has read."""

from contextlib import suppress

from coagent import Case, Conflicted, Fact, Indeterminate, NotFound, Workspace
from coagent.tools.replies import GLIMPSE, PAGE, WHOLE, Reply, is_cut, reply, shown


def _value(fact: Fact, limit: int) -> Reply:
    return {"value": shown(fact.value, limit), "by": fact.author} | reply(source=shown(fact.source, GLIMPSE))


def _field(case: Case, field: str, limit: int) -> Reply:
    """A value that is left out or cut short has not been read, unless this is all that can be shown of it."""
    facts = case.peek(field)
    page = facts[-PAGE:]
    case.mark_read(fact for fact in page if limit == WHOLE or not is_cut(fact.value, limit))
    return reply(values=[_value(fact, limit) for fact in page], more_values=len(facts) - len(page) or None)


class CaseTools:
    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._handles: dict[str, Case] = {}

    async def open(self, name: str) -> tuple[Case, Case]:
        """The model's own handle, and another for reads that the model does not see."""
        spare = await self._ws.case(name)
        if name not in self._handles:
            self._handles[name] = await self._ws.case(name, fresh=False)
        return self._handles[name], spare

    async def read_case(self, case: str | None = None, field: str | None = None, offset: int = 0) -> Reply:
        """Read a case file: the facts and notes that agents share on one subject, a page at a time.
        With `field`, that fact or text in full. Without `case`, the names of the case files."""
        start, end = max(offset, 0), max(offset, 0) + PAGE
        if not case:
            names = await self._ws.cases()
            more = reply(next_offset=end if end < len(names) else None)
            return {"total": len(names), "cases": names[start:end]} | more
        own, spare = await self.open(case)
        conflicts, fields, texts = spare.conflicts(), spare.fields(), spare.texts()
        if field:
            if field not in (*fields, *texts):
                raise NotFound(f"field in case {case!r} called", field)
            text = shown(str(spare.text(field)) or None, WHOLE)
            return _field(own, field, WHOLE) | reply(conflict=field in conflicts or None, text=text)
        notes, sets, counters = spare.notes()[::-1], spare.sets(), spare.counters()
        longest = max(len(fields), len(texts), len(notes), len(sets), len(counters))
        return reply(
            facts={name: _field(own, name, GLIMPSE) for name in fields[start:end]},
            conflicts=[name for name in fields[start:end] if name in conflicts],
            newest_notes=[{"by": n.author, "text": shown(n.text, 4 * GLIMPSE)} for n in notes[start:end]],
            texts={name: shown(str(spare.text(name)), GLIMPSE) for name in texts[start:end]},
            sets={name: shown(spare.members(name), GLIMPSE) for name in sets[start:end]},
            counters={name: spare.count(name) for name in counters[start:end]},
            next_offset=end if end < longest else None,
        ) or {"empty": True, "next": "If it should have content, check its name: read_case alone lists them."}

    async def set_fact(
        self, case: str, field: str, value: str | int | float | bool, source: str | None = None
    ) -> Reply:
        """Write a fact in a case file. It replaces only the values that you have read or written;
        another agent's value that you have not read stays beside yours, as a conflict."""
        own, spare = await self.open(case)
        own.set(field, value, source=source)
        saved = await self._send()
        try:
            spare.get(field)
        except Conflicted as conflict:
            return saved | {
                "conflict": [_value(fact, GLIMPSE) for fact in conflict.values[-PAGE:]],
                "next": "The field has values that you had not read, and they disagree with yours. "
                "Call read_case with this field, decide which is right, then set_fact again.",
            }
        return saved

    async def add_note(self, case: str, text: str) -> Reply:
        """Add a note to a case file, for findings that other agents should see."""
        own, _ = await self.open(case)
        own.note(text)
        return await self._send()

    async def _send(self) -> Reply:
        with suppress(Indeterminate):
            await self._ws.flush()
            return {"saved": True}
        return {"saved": True, "delayed": "Others will see it once the connection is back. Do not repeat it."}
