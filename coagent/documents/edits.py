"""Edits. pycrdt rolls nothing back, so writes are staged here and reach the document only at the end."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from coagent.documents.crdt import Splice
from coagent.documents.document import Document, check_size, splice_size
from coagent.documents.drafts import Draft
from coagent.documents.entries import Entry, pack
from coagent.documents.index import Index

staged_edits: ContextVar[tuple[Edit, ...]] = ContextVar("coagent_staged_edits", default=())


class TextView:
    """The content that a handle believes a text to have."""

    __slots__ = ("content",)

    def __init__(self) -> None:
        self.content = ""


class Edit:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.owner: object = _task_or_thread()
        self.entries: list[Entry] = []
        self.index = Index()
        self.drafts: dict[str, Draft] = {}
        self.views: dict[TextView, str] = {}
        self.size = 0

    def stage(self, entry: Entry) -> None:
        self._grow(len(pack(entry)))
        self.entries.append(entry)
        self.index.add(entry)

    def stage_splice(self, name: str, splice: Splice, content: str) -> None:
        self._grow(splice_size(splice))
        draft = self.draft(name)
        draft.ours.append(splice)
        draft.content = content

    def _grow(self, size: int) -> None:
        check_size(self.size + size)
        self.size += size

    def draft(self, name: str) -> Draft:
        if name not in self.drafts:
            self.drafts[name] = Draft(self.document.content(name))
            self.document.drafts.setdefault(name, []).append(self.drafts[name])
        return self.drafts[name]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        count, size, views = len(self.entries), self.size, dict(self.views)
        drafts = {name: (draft.content, len(draft.ours)) for name, draft in self.drafts.items()}
        try:
            yield
        except BaseException:
            del self.entries[count:]
            self.index, self.size, self.views = Index(self.entries), size, views
            with self.document.lock:
                for name in [name for name in self.drafts if name not in drafts]:
                    self._drop_draft(name)
            for name, (content, splices) in drafts.items():
                self.drafts[name].content = content
                del self.drafts[name].ours[splices:]
            raise

    def commit(self) -> None:
        document = self.document
        document.catch_up()
        entries = [entry for entry in self.entries if not document.index.repeats(entry)]
        texts = {name: splices for name, draft in self.drafts.items() if (splices := draft.splices())}
        if entries or texts:
            document.commit(entries, texts)
        for view, content in self.views.items():
            view.content = content

    def close(self) -> None:
        self.owner = None
        self.document.open_edits -= 1
        for name in list(self.drafts):
            self._drop_draft(name)

    def _drop_draft(self, name: str) -> None:
        watching = self.document.drafts
        watching[name].remove(self.drafts.pop(name))
        if not watching[name]:
            del watching[name]


def current_edit(document: Document) -> Edit | None:
    # A child task or thread inherits the variable, but may outlive the block, so it writes on its own.
    for edit in staged_edits.get():
        if edit.document is document and edit.owner is _task_or_thread():
            return edit
    return None


@contextmanager
def editing(document: Document) -> Iterator[None]:
    if outer := current_edit(document):
        with outer.savepoint():
            yield
        return
    edit = Edit(document)
    with document.lock:
        document.open_edits += 1
    staged_edits.set((*(other for other in staged_edits.get() if other.owner is not None), edit))
    try:
        yield
        with document.lock:
            edit.commit()
    finally:
        with document.lock:
            edit.close()
        staged_edits.set(tuple(other for other in staged_edits.get() if other is not edit))


def _task_or_thread() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # no event loop runs in this thread
        return threading.current_thread()
