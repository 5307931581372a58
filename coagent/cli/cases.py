"""`coagent case`. Each call is a new handle that has read nothing, so a write names what it replaces."""

from collections.abc import Iterable, Iterator
from typing import Any

import click

from coagent import Case, Fact, InvalidValue, NotFound, Workspace
from coagent.cli import arguments
from coagent.cli.commands import creating, existing, main
from coagent.cli.terminal import Output, details, heading, safe, table
from coagent.plain import dumps, plain


@main.group("case")
def group() -> None:
    """Read and write case files."""


def _fact_table(facts: Iterable[Fact], conflicts: Iterable[str] = ()) -> Iterator[str]:
    def row(fact: Fact) -> tuple[object, ...]:
        value, status = "(unset)" if fact.removed else dumps(fact.value), fact.field in conflicts
        return fact.field, "conflict" if status else "", value, fact.author, fact.time, fact.source, fact.id

    return table(("field", "status", "value", "author", "written", "source", "id"), map(row, facts))


def case_lines(case: Case, without: tuple[str, ...] = ()) -> Iterator[str]:
    if facts := [fact for field in case.fields() if field not in without for fact in case.values(field)]:
        yield from heading("Facts")
        yield from _fact_table(facts, case.conflicts())
    sections: dict[str, dict[str, object]] = {
        "Sets": {name: dumps(case.members(name)) for name in case.sets()},
        "Counters": {name: case.count(name) for name in case.counters()},
        "Texts": {name: str(case.text(name)) for name in case.texts()},
    }
    for title, entries in sections.items():
        if entries:
            yield from heading(title)
            yield from details(entries)
    if notes := case.notes():
        yield from heading("Notes")
        for note in notes:
            yield from details({f"{note.time.astimezone():%Y-%m-%d %H:%M} {note.author}": note.text})


async def _open(ws: Workspace, name: str) -> Case:
    if name not in await ws.cases(name):
        raise NotFound("case", name)
    return await ws.case(name, fresh=False)


def _field(case: Case, field: str, **more: Any) -> Output:
    facts, conflict = case.values(field), field in case.conflicts()

    def lines() -> Iterator[str]:
        for fact in facts:
            yield safe(dumps(fact.value))
            source = f", from {fact.source}" if fact.source else ""
            yield click.style(safe(f"  id {fact.id}, by {fact.author}{source}"), dim=True)
        if not facts:
            yield safe(f"{field!r} has no value.")
        if conflict:
            yield safe(
                f"Conflict: {field!r} has {len(facts)} values. "
                "Settle it with `coagent case resolve`, or `case set --replaces ID`."
            )

    return Output({"case": case.name, "field": field, "values": facts, "conflict": conflict} | more, lines)


def _replaced(case: Case, field: str, replaces: tuple[str, ...]) -> list[str]:
    ids = [id.strip() for listed in replaces for id in listed.split(",")]
    if unknown := set(ids) - {fact.id for fact in case.history(field)}:
        raise InvalidValue(f"{field!r} never had a value with id {min(unknown)!r}. `case get` shows the ids.")
    return ids


replaces = arguments.names("--replaces", metavar="ID", help="A value that you read with `case get`.")
source = click.option("--source", help="Where the value comes from.")
ttl = arguments.duration("--ttl", help="The value lapses after this.")


@group.command("list")
@click.argument("prefix", default="")
@existing
async def list_cases(ws: Workspace, prefix: str) -> Output:
    """List the names of case files."""
    names = await ws.cases(prefix)
    return Output(names, lambda: table(["name"], ([name] for name in names), "No case files."))


@group.command()
@click.argument("name")
@existing
async def show(ws: Workspace, name: str) -> Output:
    """Show all of a case file."""
    case = await _open(ws, name)
    lines = [safe(f"Case {name}"), *case_lines(case)]
    return Output(plain(case), lambda: lines)


@group.command()
@click.argument("name")
@click.argument("field")
@existing
async def get(ws: Workspace, name: str, field: str) -> Output:
    """Show a field's current values, with their ids."""
    return _field(await ws.case(name), field)


@group.command()
@click.argument("name")
@click.argument("field")
@existing
async def history(ws: Workspace, name: str, field: str) -> Output:
    """Show every write to a field."""
    facts = (await _open(ws, name)).history(field)
    return Output(facts, (lambda: _fact_table(facts)) if facts else f"{field!r} was never written.")


@group.command("set")
@click.argument("name")
@click.argument("field")
@click.argument("value")
@arguments.as_text
@replaces
@source
@ttl
@creating
async def set_fact(
    ws: Workspace, name: str, field: str, value: str, as_text: bool, replaces: tuple[str, ...], **options: Any
) -> Output:
    """Write a fact. It replaces only what --replaces names; other values stay, as a conflict."""
    case = await ws.case(name)
    ids = _replaced(case, field, replaces)
    fact = case.set(field, arguments.value(value, as_text), replaces=ids, **options)
    await ws.flush()  # brings in a value that was written at the same moment
    return _field(case, field, id=fact.id)


@group.command()
@click.argument("name")
@click.argument("field")
@click.argument("value")
@arguments.as_text
@source
@ttl
@existing
async def resolve(ws: Workspace, name: str, field: str, value: str, as_text: bool, **options: Any) -> Output:
    """Write a fact that replaces all of the field's values."""
    case = await _open(ws, name)
    fact = case.resolve(field, arguments.value(value, as_text), **options)
    await ws.flush()
    return _field(case, field, id=fact.id)


@group.command()
@click.argument("name")
@click.argument("field")
@replaces
@existing
async def unset(ws: Workspace, name: str, field: str, replaces: tuple[str, ...]) -> Output:
    """Remove the values that --replaces names."""
    if not replaces:
        raise click.UsageError("Missing option '--replaces'.")
    case = await _open(ws, name)
    case.unset(field, replaces=_replaced(case, field, replaces))
    await ws.flush()
    return _field(case, field)


@group.command()
@click.argument("name")
@click.argument("text")
@click.option("--key", help="A repeat with the same key adds nothing.")
@creating
async def note(ws: Workspace, name: str, text: str, key: str | None) -> Output:
    """Add a note."""
    return Output((await ws.case(name)).note(text, key=key), f"Noted in {name}.")
