"""A text as one edit sees it, and how that edit's changes move past those that others made meanwhile."""

from __future__ import annotations

from coagent.documents.crdt import Splice


class Draft:
    def __init__(self, content: str) -> None:
        self.content = content
        self.base_size = len(content.encode())
        self.ours: list[Splice] = []
        self.theirs: list[Splice] = []

    def splices(self) -> list[Splice]:
        """Our changes, as they apply to the text that the document holds now."""
        if not self.theirs or not self.ours:
            return self.ours
        kept, insertions = self._outcome()
        splices: list[Splice] = []
        at = 0
        for origin in [*self._origins(self.theirs), self.base_size]:
            while insertions and insertions[-1][0] <= origin:
                inserted = insertions.pop()[1]
                splices.append(Splice(at, 0, inserted.decode()))
                at += len(inserted)
            if origin < 0 or origin in kept:
                at += 1
            elif splices and splices[-1].start == at and splices[-1].removed:
                splices[-1] = Splice(at, splices[-1].removed + 1, "")
            else:
                splices.append(Splice(at, 1, ""))
        return splices

    def _outcome(self) -> tuple[set[int], list[tuple[int, bytearray]]]:
        """The positions of the base that we keep, and what we insert before which of them, last first."""
        kept, insertions, run = set(), [], bytearray()
        for origin in [*self._origins(self.ours), self.base_size]:
            if origin < 0:
                run.append(~origin)
                continue
            kept.add(origin)
            if run:
                insertions.append((origin, run))
                run = bytearray()
        return kept, insertions[::-1]

    def _origins(self, splices: list[Splice]) -> list[int]:
        """For each byte after these splices: its position in the base, or ~byte if it is new."""
        origins = list(range(self.base_size))
        for start, removed, inserted in splices:
            origins[start : start + removed] = [~byte for byte in inserted.encode()]
        return origins
