"""Merged writes that are not in the log yet, and the file that keeps them while it is out of reach.

A file is locked by the process that will send it. A later process adopts those whose lock is free.
Sending a merged write twice does no harm, so a file is only ever added to, then removed.
"""

import fcntl
import os
import threading
import time
from collections import deque
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

from msgspec.msgpack import decode

from coagent.errors import Damaged
from coagent.machine import wire

PATIENCE = 0.5
HEADER = 12


class Unsent(NamedTuple):
    serial: int
    since: float
    data: bytes
    subject: object  # kept alive until the write is in the log


def default_folder() -> Path:
    return Path(os.environ.get("COAGENT_OUTBOX") or Path.home() / ".coagent" / "outbox")


class Outbox:
    def __init__(self, folder: Path, history: str) -> None:
        self.folder = folder.absolute() / history
        self.unsent: deque[Unsent] = deque()
        self._serial = self._saved = 0
        self._own: BinaryIO | None = None
        self._files: list[tuple[Path, BinaryIO]] = []
        self._saving = threading.Lock()
        self._closed = False
        self._store = b""

    def add(self, data: bytes, subject: object, now: float) -> None:
        self._serial += 1
        self.unsent.append(Unsent(self._serial, now, data, subject))

    def folded(self, outcome: object) -> None:
        self.unsent.popleft()

    def adopt(self, store: str = "") -> list[bytes]:
        """The writes of dead processes, oldest first. The caller adds them all.

        A copied file has its original's history, and must leave it the writes that were meant for it. So
        an outbox begins with the path of its `store`, if that is a file.
        """
        calls: list[bytes] = []
        self._store = os.fsencode(store)
        for path in sorted(self.folder.glob("*.outbox")):
            try:
                file = path.open("rb")
            except FileNotFoundError:
                continue
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                continue
            self._files.append((path, file))
            try:
                meant_for, *found = _read(path, file) or [b""]
            except BaseException:
                self._let_go()  # or closing would take these files for sent, and remove them
                raise
            if store and meant_for != self._store and os.path.exists(meant_for):
                self._files.pop()[1].close()
            else:
                calls += found
        self._saved = len(calls)
        return calls

    def tend(self, now: float) -> None:
        """Save what has waited too long, and remove files that are no longer needed. It blocks."""
        with self._saving:
            unsent = list(self.unsent)
            if self._closed:
                return
            if self._files and (not unsent or unsent[0].serial > self._saved):
                for path, _ in self._files:
                    path.unlink(missing_ok=True)
                self._let_go()
            if unsent and unsent[0].since <= now - PATIENCE and unsent[-1].serial > self._saved:
                self._save([write.data for write in unsent if write.serial > self._saved])
                self._saved = unsent[-1].serial

    def _save(self, calls: list[bytes]) -> None:
        file = self._own = self._own or self._create()
        end = file.seek(0, os.SEEK_END)
        record = wire.frame(calls if end else [self._store, *calls])
        try:
            data = memoryview(_header(len(record)) + record)
            while data:
                data = data[file.write(data) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(end)  # a later save must not follow half a record
            raise

    def _create(self) -> BinaryIO:
        for folder in reversed([self.folder, *self.folder.parents]):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        path = self.folder / f"{time.time_ns():020}-{os.urandom(4).hex()}.outbox"
        draft = path.with_suffix(".new")  # locked before it has a name that others adopt
        file = os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", buffering=0)
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.rename(path)
        self._files.append((path, file))
        return file

    def _let_go(self) -> None:
        for _, file in self._files:
            file.close()
        self._files, self._own = [], None

    def disown(self) -> None:
        """After a fork, so that the child does not keep its parent's files locked."""
        self._saving, self.unsent = threading.Lock(), deque()
        self.close()

    def close(self) -> None:
        with self._saving:
            self._closed = True
            self._let_go()


def _header(length: int) -> bytes:
    return length.to_bytes(8) + crc32(length.to_bytes(8)).to_bytes(4)


def _read(path: Path, file: BinaryIO) -> list[bytes]:
    calls: list[bytes] = []
    data = memoryview(file.read())
    # A record that is cut short was being written when its process died.
    while len(data) >= HEADER:
        end = HEADER + int.from_bytes(data[:8])
        is_sound = data[:HEADER] == _header(end - HEADER)
        if is_sound and len(data) < end:
            break
        try:
            body = wire.unframe(bytes(data[HEADER:end])) if is_sound else None
        except wire.Unreadable:
            body = None
        if body is None:
            raise Damaged("fails its checksum", file=str(path))
        calls += decode(body, type=list[bytes])
        data = data[end:]
    return calls
