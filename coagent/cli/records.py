"""`coagent record`."""

from collections.abc import Iterator
from typing import Any

import click

from coagent import NotFound, Record, Workspace
from coagent.cli import arguments
from coagent.cli.commands import creating, existing, main
from coagent.cli.terminal import Output, details, table
from coagent.plain import dumps

_COLUMNS = ("key", "value", "version", "author", "written", "expires")
fence = click.option("--token", "fence", type=int, help="Write only while this claim or lease lasts.")
ttl = arguments.duration("--ttl", help="The record is deleted after this.")


@main.group("record")
def group() -> None:
    """Read and write versioned records."""


def _row(record: Record) -> tuple[object, ...]:
    return record.key, dumps(record.value), record.version, record.author, record.time, record.expires


def _shown(record: Record) -> Output:
    return Output(record, lambda: details(dict(zip(map(str.title, _COLUMNS), _row(record), strict=True))))


def number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


@group.command("list")
@click.argument("prefix", default="")
@arguments.limit
@click.option("--after", metavar="KEY", help="The last key of the page before.")
@existing
async def list_records(ws: Workspace, prefix: str, limit: int | None, after: str | None) -> Output:
    """List records in order of key."""
    found = await ws.records.list(prefix, after=after, limit=limit and limit + 1)
    records = found[:limit]
    more = len(found) > len(records)

    def lines() -> Iterator[str]:
        yield from table(_COLUMNS, map(_row, records), "No records.")
        if more:
            yield "\nThere are more. Use --after with the last key, or --limit 0."

    return Output({"records": records, "more": more}, lines)


@group.command()
@click.argument("key")
@existing
async def get(ws: Workspace, key: str) -> Output:
    """Show a record and its version."""
    if record := await ws.records.get(key):
        return _shown(record)
    raise NotFound("record", key)


@group.command()
@click.argument("key")
@click.argument("value")
@arguments.as_text
@click.option("--version", type=int, help="The version that you read. Without it, the record must be new.")
@ttl
@fence
@creating
async def put(ws: Workspace, key: str, value: str, as_text: bool, **options: Any) -> Output:
    """Create a record, or replace the version that you read."""
    return _shown(await ws.records.put(key, arguments.value(value, as_text), **options))


@group.command()
@click.argument("name", metavar="KEY")
@click.argument("amount", type=number, default="1")
@click.option("--maximum", type=number, help="Refuse to go past this total.")
@click.option("--key", help="A repeat with the same key adds nothing.")
@ttl
@fence
@creating
async def increment(ws: Workspace, name: str, amount: float, **options: Any) -> Output:
    """Add to a number that starts at 0, and print the total."""
    total = await ws.records.increment(name, amount, **options)
    return Output({"key": name, "value": total}, str(total))


@group.command()
@click.argument("key")
@click.option("--version", type=int, required=True, help="The version that you read.")
@fence
@existing
async def delete(ws: Workspace, key: str, **options: Any) -> Output:
    """Delete the version of a record that you read."""
    await ws.records.delete(key, **options)
    return Output({"deleted": key}, f"Deleted record {key}.")
