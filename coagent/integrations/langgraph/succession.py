"""Which checkpoint may come next, so that no run's turn drops out of a thread unnoticed.

A thread resumes from its greatest id. A run must therefore build on that checkpoint, unless it asked for
another by id, and must give a greater id, which LangGraph takes from the clock.
"""

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_RUNTIME

from coagent import InvalidState
from coagent.integrations.langgraph.entries import Saved
from coagent.integrations.langgraph.journal import Journal

# A run hands the config that it loaded back to `put`. LangGraph keeps keys with this prefix out of sight.
CHOSEN = "__pregel_coagent_chosen"


def is_of_a_run(config: RunnableConfig) -> bool:
    return CONFIG_KEY_RUNTIME in config.get("configurable", {})


async def objection(journal: Journal, config: RunnableConfig, new: Saved, source: str) -> Exception | None:
    given = config["configurable"]
    if new.ns:  # subgraphs may share a namespace side by side, and it is their root that decides a race
        before = new.parent or ""
    else:
        latest = await journal.find("", None)
        if latest is None or ("", new.id) in journal.index.saved:
            return None
        before = latest.id
        is_fork = source == "update" or (new.parent is not None and new.parent == given.get(CHOSEN))
        if new.parent != before and not is_fork:
            return InvalidState(
                f"Another run has changed thread {given['thread_id']!r} since this one read it, so this step "
                "was not saved. Invoke the graph again, or take turns inside ws.lease(thread_id)."
            )
    if new.id < before:
        return InvalidState(
            f"This machine's clock is behind that of the last writer of thread {given['thread_id']!r}, so "
            "this step was not saved. Set the clocks right, or wait, and invoke the graph again."
        )
    return None
