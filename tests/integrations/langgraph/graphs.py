"""Small graphs with scripted models."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph, add_messages

CHAT = {"configurable": {"thread_id": "chat"}}


def extend(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


class Plain(TypedDict):
    messages: Annotated[list, add_messages]


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


both_channels = pytest.mark.parametrize("schema", [Plain, Delta])


def count(state):
    return {"messages": [AIMessage(f"seen {len(state['messages'])}")]}


def one_node(saver, schema=Plain, node=count):
    return StateGraph(schema).add_node("node", node).add_edge(START, "node").compile(checkpointer=saver)


def texts(state):
    return [getattr(message, "content", message) for message in state["messages"]]
