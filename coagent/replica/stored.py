"""Reading a workspace's state without joining it, so that nothing is appended and no timer fires."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager
from pathlib import Path
from random import Random

from coagent.errors import Damaged, InvalidValue, NotFound
from coagent.machine.fold import apply
from coagent.machine.state import State
from coagent.replica import snapshots
from coagent.replica.blobs import Blobs
from coagent.replica.faults import explain
from coagent_transports import Transport, TransportError, Trimmed, open_transport
from coagent_transports.address import is_path


class Stored:
    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport, self.blobs = transport, Blobs(transport, Random(), timeout)

    async def state(self) -> State:
        while True:
            state, damage = await snapshots.load_newest(self.blobs, self._transport.history)
            state = state or State()
            try:
                newest = await self._transport.newest() or 0
                async with aclosing(self._transport.follow(state.position, state.timestamp)) as runs:
                    while state.position < newest:
                        for entry in await anext(runs):
                            apply(state, *entry)
                return state
            except Trimmed:
                if damage or not await snapshots.newest_first(self.blobs, state.position):
                    gone = Damaged("is gone, and no snapshot covers it", position=state.position + 1)
                    raise damage or gone from None


def file_path(given: str | os.PathLike[str]) -> Path:
    if isinstance(given, str) and "://" in given and not is_path(given):
        raise InvalidValue(
            "A copy is a file, not a URL. Export to a file, and restore that where it should go."
        )
    return Path(given).expanduser()


@asynccontextmanager
async def open_stored(path: Path, workspace: str, timeout: float) -> AsyncIterator[Stored]:
    if not path.is_file():
        raise NotFound("file", str(path))
    with ExitStack() as stack:
        if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):  # SQLite writes beside it
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coagent-")))
            for part in filter(Path.exists, (path, Path(f"{path}-wal"))):
                shutil.copyfile(part, folder / part.name)
            path = folder / path.name
        try:
            transport = await open_transport(str(path.absolute()), workspace)
            try:
                yield Stored(transport, timeout)
            finally:
                await transport.close()
        except TransportError as error:
            raise explain(error) from None
