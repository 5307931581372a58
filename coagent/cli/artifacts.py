"""`coagent artifact`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from coagent import Artifact, InvalidState, NotFound, Workspace
from coagent.cli import settings
from coagent.cli.commands import creating, existing, main
from coagent.cli.terminal import Output, progress, table


@main.group("artifact")
def group() -> None:
    """Store and fetch files."""


def _table(artifacts: Iterable[Artifact]) -> Iterator[str]:
    rows = ((a.name, a.version, f"{a.size:,}", a.author, a.time) for a in artifacts)
    return table(("name", "version", "bytes", "author", "written"), rows, "No artifacts.")


@group.command("list")
@click.argument("prefix", default="")
@existing
async def list_artifacts(ws: Workspace, prefix: str) -> Output:
    """List the newest version of each artifact."""
    artifacts = await ws.artifacts.list(prefix)
    return Output(artifacts, lambda: _table(artifacts))


@group.command()
@click.argument("name")
@existing
async def versions(ws: Workspace, name: str) -> Output:
    """List an artifact's versions."""
    if not (artifacts := await ws.artifacts.versions(name)):
        raise NotFound("artifact", name)
    return Output(artifacts, lambda: _table(artifacts))


@group.command()
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@creating
async def put(ws: Workspace, name: str, file: Path) -> Output:
    """Store a file as a new version."""
    with progress("Storing"):
        artifact = await ws.artifacts.put(name, file)
    return Output(artifact, f"Stored {name} as version {artifact.version} ({artifact.size:,} bytes).")


@group.command()
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--version", type=int, help="Default: the newest.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@existing
async def get(ws: Workspace, name: str, file: str, version: int | None, force: bool) -> Output | None:
    """Save an artifact to FILE, or with - send it down a pipe."""
    if file == "-":
        if sys.stdout.isatty() or settings.get("json"):
            raise click.UsageError("An artifact's bytes go to a file or a pipe, not to a terminal or JSON.")
        async for chunk in ws.artifacts.stream(name, version=version):
            click.echo(chunk, nl=False)
        return None
    if Path(file).exists() and not force:
        raise InvalidState(f"{file} exists already. Name a new file, or pass --force.")
    if not Path(file).parent.is_dir():
        raise NotFound("folder", str(Path(file).parent))
    with progress("Fetching"):
        await ws.artifacts.save(name, file, version=version)
    return Output({"name": name, "path": file}, f"Saved {name} to {file}.")
