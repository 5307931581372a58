"""What a run may store next, so that no run's turn drops out of a thread, or into another's, unnoticed.

A thread resumes from its greatest id. A run must therefore build on that checkpoint, unless it asked for
another by id, and must give a greater id, which LangGraph takes from the clock.

A delta channel is rebuilt from all the writes on a checkpoint's ancestors, whoever made them. So a run
may neither build on writes that it has not seen, nor add any beneath another run's checkpoint.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_RUNTIME

from coagent import InvalidState
from coagent.integrations.langgraph.entries import Index, Saved
from coagent.integrations.langgraph.journal import Journal

# A run hands the config that it loaded back with each write. LangGraph keeps this prefix out of sight.
LOADED = "__pregel_coagent_loaded"


class Loaded(NamedTuple):
    id: str
    is_chosen: bool = False  # asked for by its id
    writers: Mapping[int, int] = {}
    heirs: Mapping[int, int] = {}


def run_of(config: RunnableConfig, salt: int) -> int:
    """0 outside a run. An address is used again only once all of its run's writes are there to be seen."""
    runtime = config.get("configurable", {}).get(CONFIG_KEY_RUNTIME)
    return 0 if runtime is None else salt + id(runtime)


def as_loaded(index: Index, saved: Saved, is_chosen: bool) -> dict[str, Loaded]:
    place = saved.ns, saved.id
    writers, heirs = dict(index.writers.get(place, {})), dict(index.heirs.get(place, {}))
    return {LOADED: Loaded(saved.id, is_chosen, writers, heirs)}


def _loaded(given: dict[str, Any], id: str) -> Loaded:
    """A checkpoint that the run did not load is its own, on which it has seen nothing of others'."""
    loaded: Loaded | None = given.get(LOADED)
    return loaded if loaded and loaded.id == id else Loaded(id)


def _has_unseen(stored: Mapping[int, int], seen: Mapping[int, int], run: int) -> bool:
    return any(count > seen.get(other, 0) for other, count in stored.items() if other != run)


def _overtaken(given: dict[str, Any]) -> InvalidState:
    return InvalidState(
        f"Another run has changed thread {given['thread_id']!r} since this one read it, so this step "
        "was not saved. Invoke the graph again, or take turns inside ws.lease(thread_id)."
    )


async def against_writes(journal: Journal, config: RunnableConfig, id: str, run: int) -> Exception | None:
    """For a run's root graph."""
    await journal.find("", id)
    given, index = config["configurable"], journal.index
    loaded = _loaded(given, id)
    pairs = (index.writers, loaded.writers), (index.heirs, loaded.heirs)
    is_overtaken = any(_has_unseen(stored.get(("", id), {}), seen, run) for stored, seen in pairs)
    return _overtaken(given) if is_overtaken else None


async def against_checkpoint(
    journal: Journal, config: RunnableConfig, new: Saved, source: str
) -> Exception | None:
    given = config["configurable"]
    if new.ns:  # subgraphs may share a namespace side by side, and it is their root that decides a race
        before = new.parent or ""
    else:
        latest = await journal.find("", None)
        if latest is None or ("", new.id) in journal.index.saved:
            return None
        before, parent = latest.id, _loaded(given, new.parent or "")
        if source != "update":
            if parent.id != before and not parent.is_chosen:
                return _overtaken(given)
            await journal.find("", parent.id)
            if _has_unseen(journal.index.writers.get(("", parent.id), {}), parent.writers, new.run):
                return _overtaken(given)
    if new.id < before:
        return InvalidState(
            f"This machine's clock is behind that of the last writer of thread {given['thread_id']!r}, so "
            "this step was not saved. Set the clocks right, or wait, and invoke the graph again."
        )
    return None
