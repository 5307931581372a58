"""Artifacts: files of any size, moved a chunk at a time."""

from __future__ import annotations

import builtins
import hashlib
import os
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import anyio

from coagent import checks, fences, limits
from coagent.decisions import decide
from coagent.errors import InvalidState, InvalidValue, NotFound, Unavailable
from coagent.machine.artifacts import AddChunk, DropDraft, Publish
from coagent.machine.bulk import Held
from coagent.machine.state import ArtifactRow, State
from coagent.replica.carrying import carry
from coagent.replica.clock import as_datetime
from coagent.replica.replica import Replica

CHUNK_BYTES = 4 * limits.MIB
Content = bytes | bytearray | memoryview | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Artifact:
    name: str
    version: int
    size: int
    sha256: str
    author: str
    time: datetime


def _artifact(name: str, row: ArtifactRow) -> Artifact:
    return Artifact(name, row.version, row.size, row.sha256, row.author, as_datetime(row.time))


def _name(name: str) -> str:
    return checks.name(name, "An artifact's name")


def _find(state: State, name: str, version: int | None) -> ArtifactRow:
    for row in reversed(state.artifacts.get(name, ())):
        if version in (None, row.version):
            return row
    raise NotFound("artifact" if version is None else f"version {version} of artifact", name)


async def _chunks(content: Content) -> AsyncGenerator[bytes, None]:
    if isinstance(content, os.PathLike):
        async with await anyio.open_file(content, "rb") as file:
            while chunk := await file.read(CHUNK_BYTES):
                yield chunk
    elif isinstance(content, bytes | bytearray | memoryview):
        data = bytes(content)
        for start in range(0, len(data), CHUNK_BYTES):
            yield data[start : start + CHUNK_BYTES]
    else:
        raise InvalidValue(
            f"An artifact is bytes or a Path, not {type(content).__name__}. "
            "For a file, pass Path(name); for text, text.encode()."
        )


class Artifacts:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    async def put(self, name: str, content: Content, *, fence: fences.FenceArgument = None) -> Artifact:
        """Store a new version, whole or not at all. Earlier versions stay until they are pruned."""
        replica, name, tokens = self._replica, _name(name), fences.current(self._replica, fence)
        draft, digest, size, count = replica.random.getrandbits(62), hashlib.sha256(), 0, 0
        try:
            async with aclosing(_chunks(content)) as chunks:
                async for chunk in chunks:
                    digest.update(chunk)
                    size, count = size + len(chunk), count + 1
                    await decide(replica, AddChunk(draft, carry(chunk)), tokens)
            version = await decide(replica, Publish(name, draft, count, size, digest.hexdigest()), tokens)
        except BaseException as error:
            if count:
                replica.post(DropDraft(draft))
            if isinstance(error, InvalidState):  # we were away so long that the log forgot the draft
                raise Unavailable(f"{error} Nothing was written.") from None
            raise
        assert isinstance(version, int)
        return _artifact(name, _find(replica.state, name, version))

    async def stream(
        self, name: str, *, version: int | None = None, fresh: bool = True
    ) -> AsyncGenerator[bytes, None]:
        """The newest version, or the one given, in chunks whose checksums have been verified."""
        replica, name = self._replica, _name(name)
        await replica.reads.catch_up(fresh)
        row = _find(replica.state, name, version)
        for index in range(len(row.chunks)):

            def select(state: State, index: int = index) -> tuple[None, builtins.list[Held]]:
                return None, [_find(state, name, row.version).chunks[index]]

            yield (await replica.reads.read(select))[1][0]

    async def get(self, name: str, *, version: int | None = None, fresh: bool = True) -> bytes:
        return b"".join([chunk async for chunk in self.stream(name, version=version, fresh=fresh)])

    async def save(
        self, name: str, path: str | os.PathLike[str], *, version: int | None = None, fresh: bool = True
    ) -> None:
        """Write it to a file, which appears whole or not at all."""
        target = Path(path).expanduser()
        if target.is_dir():
            raise InvalidValue(f"{target} is a folder. Name the file to write.")
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".coagent-") as folder:
            draft = Path(folder, "artifact")
            draft.touch(0o600)
            async with await anyio.open_file(draft, "wb") as file:
                async for chunk in self.stream(name, version=version, fresh=fresh):
                    await file.write(chunk)
            draft.replace(target)

    async def versions(self, name: str, *, fresh: bool = True) -> builtins.list[Artifact]:
        """Oldest first."""
        name = _name(name)
        await self._replica.reads.catch_up(fresh)
        return [_artifact(name, row) for row in self._replica.state.artifacts.get(name, ())]

    async def list(self, prefix: str = "", *, fresh: bool = True) -> builtins.list[Artifact]:
        """The newest version of each, in order of name."""
        prefix = checks.text(prefix, "prefix", limits.NAME_CHARACTERS)
        await self._replica.reads.catch_up(fresh)
        artifacts = self._replica.state.artifacts
        return [_artifact(name, artifacts[name][-1]) for name in sorted(artifacts) if name.startswith(prefix)]
