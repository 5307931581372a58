"""Makes, recognises and opens the file. Everything that writes here needs the write lock.

Only SQLite may open the file: closing any other descriptor of it would drop this process's POSIX locks.
"""

import contextlib
import errno
import os
import sqlite3
from pathlib import Path

from ..protocol import BadAddress, Denied, Full, Interrupted, TransportError, Unreachable, Unsuitable
from .locks import Locks
from .tables import SCHEMA

APPLICATION_ID = int.from_bytes(b"coag")
LAYOUT = 1
BUSY_SECONDS = 1.0
WAL_PAGES = 256  # a short WAL is reused sooner, and syncing a file that does not grow is twice as quick


def connect(path: str, busy_seconds: float) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{Path(path).as_uri()}?mode=rw",
        timeout=BUSY_SECONDS,
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        db.executescript(f"""
            PRAGMA synchronous = FULL;
            PRAGMA secure_delete = ON;
            PRAGMA wal_autocheckpoint = {WAL_PAGES};
            PRAGMA journal_size_limit = {8 * 2**20};
            PRAGMA busy_timeout = {int(busy_seconds * 1000)};
        """)
    except sqlite3.Error:
        db.close()
        raise
    return db


def prepare(path: str, locks: Locks) -> os.stat_result:
    """Make the file if it is missing or empty, and otherwise make sure that it is ours."""
    if os.path.exists(path) and os.path.getsize(path):
        _recognise(path)
    else:
        _create(path, os.path.join(locks.folder, "new"))
    return drop_stale_wal(path, locks)


def drop_stale_wal(path: str, locks: Locks) -> os.stat_result:
    """If the file was replaced while open, its WAL is the old file's, and would corrupt the new one."""
    identity = os.stat(path)
    if locks.swap_inode(identity.st_ino) not in (0, identity.st_ino):
        _remove_wal(path)
    return identity


def _recognise(path: str) -> None:
    # Opened as immutable, another program's file gets no lock, recovery or checkpoint.
    with contextlib.closing(sqlite3.connect(f"{Path(path).as_uri()}?immutable=1", uri=True)) as db:
        db.execute("PRAGMA writable_schema = ON")  # accepts a header left by a checkpoint cut short
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise Unsuitable(f"{path!r} is not a coagent file: it belongs to another program")
        if db.execute("PRAGMA user_version").fetchone()[0] != LAYOUT:
            raise Unsuitable(f"{path!r} was written by a newer coagent: upgrade to open it")


def _create(path: str, draft: str) -> None:
    """Build it aside, so that a crash leaves no half-made file."""
    _remove_wal(draft)
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.executescript(f"""
            PRAGMA page_size = 4096;
            PRAGMA journal_mode = OFF;
            PRAGMA auto_vacuum = INCREMENTAL;
            BEGIN;
            PRAGMA application_id = {APPLICATION_ID};
            PRAGMA user_version = {LAYOUT};
            {SCHEMA}
            COMMIT;
            PRAGMA journal_mode = WAL;
        """)
    _remove_wal(path)
    os.rename(draft, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _remove_wal(path: str) -> None:
    for suffix in ("-wal", "-shm"):
        Path(path + suffix).unlink(missing_ok=True)


def scrub(db: sqlite3.Connection) -> None:
    """Give free pages back to the disk, and empty the WAL, which still holds what was deleted."""
    db.executescript("PRAGMA incremental_vacuum")
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise Interrupted("a stalled reader keeps deleted data in the file's WAL: try again")


def explain(error: sqlite3.Error | OSError, path: str) -> TransportError:
    kind: type[TransportError] = Interrupted
    cause = str(error)
    if isinstance(error, OSError):
        cause = error.strerror or cause
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            kind = Full
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            kind = Denied
        elif error.errno in (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.ENOENT):
            kind = BadAddress
    else:
        name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if name in ("FULL", "IOERR_WRITE", "IOERR_SHMSIZE"):  # the last two are how a quota shows
            kind, cause = Full, f"the disk is full or takes no more writes ({cause})"
        elif name.startswith(("BUSY", "LOCKED", "PROTOCOL")):
            kind, cause = Unreachable, "another program keeps it locked"
        elif name.startswith(("READONLY", "PERM", "CANTOPEN")):
            kind = Denied
        elif name.startswith(("NOTADB", "CORRUPT")):
            kind, cause = Unsuitable, f"it is not a coagent file, or is damaged ({cause})"
    return kind(f"cannot use {path!r}: {cause}")
