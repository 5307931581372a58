"""Case files and cards, as lists of updates that only `coagent.documents` can read."""

from hashlib import blake2b
from typing import Literal

from coagent.machine import writers
from coagent.machine.bulk import Held, Value
from coagent.machine.command import Change, Command, Fold
from coagent.machine.state import DocumentRow, Outcome, State

DocumentKind = Literal["case", "card"]


def document_name(kind: DocumentKind, name: str) -> str:
    return f"{kind}:{name}"


def is_card(document: str) -> bool:
    return document.startswith("card:")


def _change(document: str, action: str) -> Change:
    return Change("card" if is_card(document) else "case", document[5:], action)


def _mark(document: str) -> bytes:
    # Not the name itself, which is erased with the rest.
    return blake2b(document.encode(), digest_size=16).digest()


def erased_since(state: State, document: str, cursor: int) -> bool:
    erased = state.erased.get(_mark(document)) if state.erased else None
    return erased is not None and erased[0] > cursor


def remove(fold: Fold, document: str) -> None:
    state = fold.state
    for update in state.documents.pop(document).updates:
        state.bulk.drop(update)
    fold.updates.append((document, None))
    fold.changes.append(_change(document, "deleted"))
    state.erased[_mark(document)] = (state.cursor + len(fold.changes), state.now)


class Edit(Command):
    """An update made on top of what has since been deleted counts as made before, and goes with it."""

    document: str
    update: bytes
    cursor: int  # what its author had seen
    expires: float | None = None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        if erased_since(state, self.document, self.cursor):
            return None
        row = state.documents.get(self.document)
        if row is None:
            if is_card(self.document) and self.document[5:] not in state.board.tasks:
                return None
            row = state.documents[self.document] = DocumentRow([])
        row.updates.append(state.bulk.keep(self.update))
        if self.expires is not None and (row.expires is None or self.expires < row.expires):
            row.expires = self.expires
        fold.updates.append((self.document, self.update))
        fold.changes.append(_change(self.document, "edited"))
        return None


class Rebase(Command):
    """Puts one update in place of the first `count`, if those are still the ones that were merged."""

    document: str
    merged: int
    cursor: int
    count: int
    base: Value
    expires: float | None = None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        row = state.documents.get(self.document)
        if writers.saw_voided_entry(fold):
            return None
        if row and row.merged == self.merged and not erased_since(state, self.document, self.cursor):
            if len(row.updates) == self.count:  # else a later update may expire sooner
                row.expires = self.expires
            old: list[Held] = row.updates[: self.count]
            row.updates[: self.count] = [state.bulk.keep(self.base)]
            row.merged += self.count
            for update in old:
                state.bulk.drop(update)
        return None
