"""The handle on a shared text. Positions count code points."""

from __future__ import annotations

from collections.abc import Callable

from coagent import checks, limits
from coagent.documents.crdt import Splice
from coagent.documents.document import Document
from coagent.documents.edits import Edit, TextView, current_edit, editing
from coagent.errors import InvalidValue, StaleRead


class Text:
    """A text that merges everyone's changes. `str(text)` reads it."""

    def __init__(self, document: Document, name: str, first_time: Callable[[str], bool]) -> None:
        self.name, self._first_time = name, first_time
        self._document = document
        self._view = TextView()

    def __repr__(self) -> str:
        return f"<Text {self.name!r} of {self._document.label!r}>"

    def __str__(self) -> str:
        with self._document.lock:
            edit, content = self._current()
            self._remember(edit, content)
            return content

    def __len__(self) -> int:
        return len(self.peek())

    def peek(self) -> str:
        """The content, without counting as a read."""
        with self._document.lock:
            return self._current()[1]

    def append(self, text: str, *, key: str | None = None) -> None:
        """A repeat with the same `key` adds nothing, once the first has reached this replica."""
        if key is not None:
            with self._document.lock, editing(self._document):
                return self.append(text) if self._first_time(key) else None
        text = checks.text(text, "text", limits.EDIT_BYTES)
        if not text:
            return
        document = self._document
        with document.lock:
            document.catch_up()
            if edit := current_edit(document):
                content = edit.draft(self.name).content
                self._splice(edit, content, len(content), 0, text)
            else:  # needs no content, which is costly to read after each of another writer's changes
                document.commit_splice(self.name, Splice(document.crdt.size(self.name), 0, text), None)
                self._view.content += text

    def replace(self, old: str, new: str) -> None:
        """Replace `old`, which must occur exactly once."""
        old, new = checks.text(old, "old", limits.EDIT_BYTES), checks.text(new, "new", limits.EDIT_BYTES)
        with self._document.lock:
            edit, content = self._current()
            start = content.find(old)
            if start < 0 or content.find(old, start + 1) >= 0:
                problem = "does not occur" if start < 0 else "occurs more than once"
                raise InvalidValue(
                    f"{old!r:.80} {problem} in text {self.name!r}. "
                    "Read the text again, and give a passage that occurs exactly once."
                )
            # Context that only locates the change stays, so two writers may quote the same passage.
            before, after = _shared_context(old, new)
            removed = len(old) - before - after
            self._splice(edit, content, start + before, removed, new[before : len(new) - after])

    def insert(self, index: int, text: str) -> None:
        self._at_position(index, 0, checks.text(text, "text", limits.EDIT_BYTES))

    def delete(self, index: int, length: int = 1) -> None:
        self._at_position(index, checks.integer(length, "length", minimum=0), "")

    def _at_position(self, index: int, length: int, text: str) -> None:
        checks.integer(index, "index", minimum=0)
        with self._document.lock:
            edit, content = self._current()
            if content != self._known(edit):
                raise StaleRead(self._document.label, self.name)
            if index + length > len(content):
                raise InvalidValue(
                    f"Position {index + length} is past the end of text {self.name!r}, "
                    f"which has {len(content)} characters."
                )
            self._splice(edit, content, index, length, text)

    def _current(self) -> tuple[Edit | None, str]:
        self._document.catch_up()
        edit = current_edit(self._document)
        return edit, edit.draft(self.name).content if edit else self._document.content(self.name)

    def _known(self, edit: Edit | None) -> str:
        return edit.views.get(self._view, self._view.content) if edit else self._view.content

    def _remember(self, edit: Edit | None, content: str) -> None:
        if edit:
            edit.views[self._view] = content
        else:
            self._view.content = content

    def _splice(self, edit: Edit | None, content: str, start: int, length: int, text: str) -> None:
        if not length and not text:
            return
        head, removed = content[:start], content[start : start + length]
        splice = Splice(start if head.isascii() else len(head.encode()), len(removed.encode()), text)
        changed = f"{head}{text}{content[start + length :]}"
        if edit:
            edit.stage_splice(self.name, splice, changed)
        else:
            self._document.commit_splice(self.name, splice, changed)
        if content == self._known(edit):
            self._remember(edit, changed)


def _shared_context(old: str, new: str) -> tuple[int, int]:
    """How many characters both start and end with, in whole words: half a word would merge into nonsense."""
    before = _shared_words(old, new)
    return before, _shared_words(old[before:][::-1], new[before:][::-1])


def _shared_words(one: str, other: str) -> int:
    shared = 0
    for at, (mine, theirs) in enumerate(zip(one, other, strict=False), 1):
        if mine != theirs:
            return shared
        if mine.isspace():
            shared = at
    end = min(len(one), len(other))
    return end if not (one[end : end + 1] + other[end : end + 1]).strip() else shared
