"""A BM25 index that only grows, on SQLite's FTS5."""

from __future__ import annotations

import sqlite3
import threading
import weakref
from collections.abc import Sequence
from math import log

from coagent.context.words import terms


class Index:
    def __init__(self) -> None:
        self.size = 0
        self.speakers: list[str] = []  # of each text; empty where it is unknown
        self.known_speakers: set[str] = set()
        self._lock = threading.Lock()  # a plain function that replaces a stage runs in a thread
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("create virtual table texts using fts5(body, content='', tokenize=porter)")

    def extend(self, texts: Sequence[str], speakers: Sequence[str] = ()) -> None:
        rows = [(row, " ".join(terms(text))) for row, text in enumerate(texts, self.size)]
        with self._lock, self._db:
            self._db.executemany("insert into texts(rowid, body) values (?, ?)", rows)
            self.speakers += speakers or [""] * len(rows)
            self.known_speakers.update(speakers)
            self.size += len(rows)

    def count(self, term: str, *, prefix: bool = False, limit: int = -1) -> int:
        with self._lock:
            query = "select count(*) from (select 1 from texts where texts match ? limit ?)"
            return int(self._db.execute(query, [_quoted(term, prefix), limit]).fetchone()[0])

    def rarity(self, count: int) -> float:
        return log(1 + (self.size - count + 0.5) / (count + 0.5))

    def scores(self, term: str, count: int, *, limit: int, prefix: bool = False) -> dict[int, float]:
        """By row, for the newest texts that hold the term. `count` is how many do."""
        query = "select rowid, rank from texts where texts match ? order by rowid desc limit ?"
        with self._lock:
            rows = self._db.execute(query, [_quoted(term, prefix), limit]).fetchall()
        # FTS5 gives next to no weight to a term in half of the texts, which in a small case file is any term.
        built_in = max(log((self.size - count + 0.5) / (count + 0.5)), 1e-6)
        scale = -self.rarity(count) / built_in
        return {row: rank * scale for row, rank in rows}


def _quoted(term: str, prefix: bool) -> str:
    return f'"{term}"{"*" * prefix}'  # a term holds no quote
