"""Artifacts arrive chunk by chunk in a writer's draft, and appear whole when it is published.

A put adds a version and overwrites nothing. Pruning takes the older ones away.
"""

from coagent.machine.bulk import Value
from coagent.machine.command import Change, Command, Fold, check_room
from coagent.machine.state import ArtifactRow, Outcome, Refusal, State, WriterRow


def drop_drafts(state: State, writer: WriterRow) -> None:
    while writer.drafts:
        for chunk in writer.drafts.popitem()[1]:
            state.bulk.drop(chunk)


def remove(fold: Fold, name: str) -> None:
    for version in fold.state.artifacts.pop(name):
        _drop(fold.state, version)
    fold.changes.append(Change("artifact", name, "deleted"))


def prune(state: State, cutoff: float) -> int:
    """Drops the versions that were superseded by then."""
    count = 0
    for versions in state.artifacts.values():
        while len(versions) > 1 and versions[1].written <= cutoff:
            _drop(state, versions.pop(0))
            count += 1
    return count


def _drop(state: State, version: ArtifactRow) -> None:
    for chunk in version.chunks:
        state.bulk.drop(chunk)


class AddChunk(Command):
    draft: int
    chunk: Value

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        drafts = fold.state.writers[fold.writer].drafts
        drafts.setdefault(self.draft, []).append(fold.state.bulk.keep(self.chunk))
        return None


class DropDraft(Command):
    draft: int

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        for chunk in fold.state.writers[fold.writer].drafts.pop(self.draft, ()):
            fold.state.bulk.drop(chunk)
        return None


class Publish(Command):
    """Gives the version. Content equal to the newest version's adds none."""

    name: str
    draft: int
    chunks: int
    size: int
    sha256: str

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        state = fold.state
        if len(state.writers[fold.writer].drafts.get(self.draft, ())) != self.chunks:
            return Refusal("state", self.name, f"The upload of {self.name!r} lapsed. Put it again.")
        return None if self.name in state.artifacts else check_room("artifact", len(state.artifacts) + 1)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        versions = state.artifacts.setdefault(self.name, [])
        if versions and versions[-1].sha256 == self.sha256:
            DropDraft(self.draft).apply(fold, fence)
            return versions[-1].version
        chunks, version = state.writers[fold.writer].drafts.pop(self.draft, []), fold.next_number()
        versions.append(
            ArtifactRow(chunks, self.size, self.sha256, version, fold.agent, fold.time, state.now)
        )
        fold.changes.append(Change("artifact", self.name, "written"))
        return version
