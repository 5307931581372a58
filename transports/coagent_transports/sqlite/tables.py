"""A workspace's rows, and all the SQL that touches them.

`secure_delete` zeroes a row's present place only, not the copies left behind when SQLite rebalances a page.
So a log has a table of its own, which only grows at its end or is emptied whole, and a blob's data lies
behind a page of padding, in overflow pages, which are never rebalanced.
"""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from sqlite3 import Connection

from ..checks import check_continues
from ..protocol import Entry

ENTRIES_PER_READ = 256
BYTES_PER_READ = 2**20
PARTS_PER_DELETE = 8

_LOG_COLUMNS = "(position INTEGER PRIMARY KEY, timestamp INTEGER NOT NULL, data BLOB NOT NULL)"
SCHEMA = f"""
    CREATE TABLE workspaces (id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, history TEXT NOT NULL);
    CREATE TABLE spare_log {_LOG_COLUMNS};
    CREATE TABLE blobs (
        workspace INTEGER NOT NULL, name TEXT NOT NULL, part INTEGER NOT NULL, parts INTEGER NOT NULL,
        padding BLOB NOT NULL, data BLOB NOT NULL, UNIQUE (workspace, name, part)
    );
"""


@contextmanager
def _transaction(db: Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


class Tables:
    def __init__(self, db: Connection, workspace: bytes) -> None:
        """Find the workspace, or make it."""
        row = db.execute("SELECT id, history FROM workspaces WHERE name = ?", (workspace,)).fetchone()
        if row is None:
            history = os.urandom(16).hex()
            with _transaction(db):
                made = db.execute("INSERT INTO workspaces VALUES (NULL, ?, ?)", (workspace, history))
                row = made.lastrowid, history
                db.execute(f"CREATE TABLE log_{made.lastrowid} {_LOG_COLUMNS}")
        self.id = int(row[0])
        self.history: str = row[1]
        self._log = log = f"log_{self.id}"
        self._append = f"INSERT INTO {log} VALUES (NULL, ?, ?)"
        self._newest = f"SELECT max(position) FROM {log}"
        self._read = (
            f"SELECT position, timestamp, CASE WHEN position > ?1 THEN data END FROM {log} "
            "WHERE position >= ?1 ORDER BY position"
        )

    def append(self, db: Connection, data: bytes) -> None:
        db.execute(self._append, (time.time_ns(), data))

    def newest(self, db: Connection) -> int:
        return db.execute(self._newest).fetchone()[0] or 0

    def read(self, db: Connection, position: int, timestamp: int) -> tuple[list[Entry], bool]:
        """Some entries after `position`, and whether there may be more."""
        with closing(db.execute(self._read, (position,))) as rows:
            first = rows.fetchone()
            check_continues(position, timestamp, first and first[:2])
            entries = [Entry(*first)] if first and first[0] > position else []
            size = 0
            for row in rows:
                entries.append(Entry(*row))
                size += len(row[2])
                if size >= BYTES_PER_READ or len(entries) >= ENTRIES_PER_READ:
                    return entries, True
        return entries, False

    def trim(self, db: Connection, before: int) -> None:
        log = self._log
        before = min(before, self.newest(db))
        if db.execute(f"SELECT 1 FROM {log} WHERE position < ? LIMIT 1", (before,)).fetchall():
            with _transaction(db):
                db.execute(f"INSERT INTO spare_log SELECT * FROM {log} WHERE position >= ?", (before,))
                db.execute(f"DELETE FROM {log}")
                db.execute(f"INSERT INTO {log} SELECT * FROM spare_log")
                db.execute("DELETE FROM spare_log")

    def put_part(self, db: Connection, name: str, part: int, parts: int, data: memoryview) -> None:
        db.execute(
            "INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?, zeroblob(4096), ?)",
            (self.id, name, part, parts, data),
        )

    def get_part(self, db: Connection, name: str, part: int) -> tuple[int, bytes] | None:
        """How many parts the blob has, and this one's data."""
        query = "SELECT parts, data FROM blobs WHERE workspace = ? AND name = ? AND part = ?"
        row: tuple[int, bytes] | None = db.execute(query, (self.id, name, part)).fetchone()
        return row

    def list_blobs(self, db: Connection, prefix: str) -> list[str]:
        query = "SELECT DISTINCT name FROM blobs WHERE workspace = ? AND name BETWEEN ? AND ? ORDER BY name"
        return [name for (name,) in db.execute(query, (self.id, prefix, prefix + "~"))]

    def delete_parts(self, db: Connection, name: str) -> bool:
        """Delete some of a blob's parts, and say whether there may be more."""
        some = "SELECT rowid FROM blobs WHERE workspace = ? AND name = ? LIMIT ?"
        deleted = db.execute(f"DELETE FROM blobs WHERE rowid IN ({some})", (self.id, name, PARTS_PER_DELETE))
        return deleted.rowcount == PARTS_PER_DELETE
