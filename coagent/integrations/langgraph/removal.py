"""Taking checkpoints away without emptying the delta channels of those that stay."""

from collections.abc import Callable

from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.structs import replace

from coagent.integrations.langgraph.entries import Entry, Past, Saved
from coagent.integrations.langgraph.journal import Journal
from coagent.integrations.langgraph.pieces import Kind


async def remove(journal: Journal, doomed: Callable[[Saved], bool], serde: SerializerProtocol) -> None:
    async def rewrite() -> None:
        await journal.read_back_to("")
        index = journal.index
        gone = {place for place, saved in index.saved.items() if doomed(saved)}
        if not gone:
            return
        kept: list[Entry] = [entry for entry in index.written() if (entry.ns, entry.id) not in gone]
        for place, saved in index.saved.items():
            if place not in gone:
                orphan = (saved.ns, saved.parent) in gone
                kept.append(
                    replace(saved, inherited=await _legacy(journal, saved, serde)) if orphan else saved
                )
        await journal.replace(await journal.portable(kept))

    await journal.run(rewrite)


async def _legacy(journal: Journal, saved: Saved, serde: SerializerProtocol) -> dict[str, Past]:
    """A channel without a value is a delta channel, or else one that was cleared, whose past may go."""
    counted = serde.loads_typed(saved.metadata).get("counters_since_delta_snapshot") or {}
    pasts, _ = journal.index.pasts(saved, saved.versions.keys() - saved.values.keys())
    await journal.shelf.fetch(past.seed for past in pasts.values() if past.seed is not None)
    return {
        channel: past
        for channel, past in pasts.items()
        if channel in counted
        or (past.seed is None and not channel.startswith(("__", "branch:")))
        or (past.seed is not None and journal.shelf.piece(past.seed).kind is Kind.SNAPSHOT)
    }
