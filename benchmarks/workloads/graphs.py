"""A LangGraph conversation that is checkpointed at each turn, beside LangGraph's own savers."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypedDict

from benchmarks.processes import alone, meet, now
from benchmarks.rows import AtMost, Beats, Peer, Row, Sample, Trial, check, text

PER_TURN, STORED = "ms a turn", "MB stored"


def extend(messages: list[Any], writes: Any) -> list[Any]:
    return [*messages, *(message for write in writes for message in write)]


async def converse(saver: Any, trial: Trial, delta: bool, blocking: bool, reader: Any = None) -> float:
    from langchain_core.messages import AIMessage
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import END, START, StateGraph, add_messages

    class State(TypedDict):
        messages: Annotated[list[Any], DeltaChannel(extend) if delta else add_messages]
        turn: int

    def speak(state: State) -> dict[str, Any]:
        turn = state["turn"]
        return {"messages": [AIMessage(said[turn], id=str(turn))], "turn": turn + 1}

    def route(state: State) -> str:
        return "speak" if state["turn"] < len(said) else END

    def native(function: Callable[[State], Any]) -> Any:
        """An async graph would run a plain function in a thread."""

        async def call(state: State) -> Any:
            return function(state)

        return function if blocking else call

    said = [text(1000) for _ in range(trial.count(1_000))]
    builder = StateGraph(State).add_node("speak", native(speak)).add_edge(START, "speak")
    graph: Any = builder.add_conditional_edges("speak", native(route)).compile(checkpointer=saver)
    config = {"configurable": {"thread_id": "chat"}, "recursion_limit": len(said) + 10}
    await meet()
    start = now()
    if blocking:
        graph.invoke({"turn": 0}, config, durability="sync")
    else:
        await graph.ainvoke({"turn": 0}, config, durability="sync")
    seconds = now() - start
    graph = builder.compile(checkpointer=reader or saver)
    state = graph.get_state(config) if blocking else await graph.aget_state(config)
    check([message.content for message in state.values["messages"]] == said, "the saver has every message")
    return seconds * 1000 / len(said)


async def ours(trial: Trial, delta: bool) -> Sample:
    from coagent.integrations.langgraph import CoagentSaver

    async with trial.connect() as ws:
        # A second saver has none of the first one's pieces in memory.
        per_turn = await converse(CoagentSaver(ws), trial, delta, False, reader=CoagentSaver(ws))
    return {PER_TURN: per_turn, STORED: trial.megabytes_stored()}


async def sqlite_saver(trial: Trial, delta: bool) -> Sample:
    """The blocking saver, which is faster than the async one."""
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(trial.url) as saver:
        saver.setup()
        saver.conn.execute("PRAGMA synchronous=FULL")
        per_turn = await converse(saver, trial, delta, blocking=True)
    return {PER_TURN: per_turn, STORED: trial.megabytes_stored()}


async def in_memory(trial: Trial, delta: bool, blocking: bool) -> Sample:
    from langgraph.checkpoint.memory import InMemorySaver

    return {PER_TURN: await converse(InMemorySaver(), trial, delta, blocking)}


SAVER, FLOORS = "SqliteSaver", ("in memory, async", "in memory, blocking")


def row(name: str, channel: str, delta: bool, size: AtMost | Beats) -> Row:
    def side(job: Callable[..., Any], **options: bool) -> Callable[[Trial], Any]:
        return partial(alone, partial(job, delta=delta, **options))

    peers = (
        Peer(SAVER, "sqlite", side(sqlite_saver)),
        Peer(FLOORS[0], "sqlite", side(in_memory, blocking=False)),
        Peer(FLOORS[1], "sqlite", side(in_memory, blocking=True)),
    )
    goals = (Beats(None, (SAVER,)), Beats(2, (SAVER,), floors=FLOORS), size)
    return Row(name, f"LangGraph, 1,000 turns of 1 kB, {channel}", side(ours), peers, goals)


ROWS = [
    row("langgraph", "add_messages", False, AtMost(20, STORED)),
    row("langgraph-delta", "DeltaChannel", True, Beats(1, (SAVER,), STORED)),
]
