import json

import pytest
from agents import Agent, Runner, Session, SessionSettings
from agents.testing import ScriptedModel, assistant_message, function_call

import coagent
from coagent.integrations.openai_agents import CoagentSession, tools
from coagent.tools import Tools
from tests.support.processes import Child


def agent(*steps, **options):
    return Agent(name="support", model=ScriptedModel([[step] for step in steps]), **options)


async def chat_and_die(parent, url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await Runner.run(agent(assistant_message("Noted.")), "I am Ann.", session=CoagentSession(ws, "chat"))
        parent.die()


async def test_another_process_carries_on_the_conversation(shared_url, workspace):
    with Child(chat_and_die, shared_url, workspace) as child:
        await child.reports()

    async with coagent.connect(shared_url, workspace) as ws:
        second = agent(assistant_message("Ann."))
        await Runner.run(second, "Who am I?", session=CoagentSession(ws, "chat"))

    first, answer, question = second.model.last_call.input
    assert (first["content"], question["content"]) == ("I am Ann.", "Who am I?")
    assert answer["content"][0]["text"] == "Noted."


async def test_the_agent_works_the_board_and_reads_refusals(url, workspace):
    async with coagent.connect(url, workspace) as ws:
        await ws.board.add("Check invoice", id="t", needs=["billing"])
        worker = agent(
            function_call("finish_task", {"id": "t", "result": "early"}, call_id="1"),
            function_call("claim_task", {}, call_id="2"),
            function_call("set_fact", {"case": "c", "field": "refund", "value": 40}, call_id="3"),
            function_call("finish_task", {"id": "t", "result": "fine"}, call_id="4"),
            assistant_message("Done."),
            tools=tools(ws, skills=["billing"]),
        )
        session = CoagentSession(ws, "chat")

        await Runner.run(worker, "Work.", session=session)

        assert [tool.name for tool in worker.tools] == [method.__name__ for method in Tools(ws).methods()]
        assert await ws.board.wait("t") == "fine" and (await ws.case("c")).get("refund") == 40
        assert "claim_task first" in json.loads((await session.get_items())[2]["output"])["error"]


async def test_the_history_protocol(url, workspace):
    items = [{"role": "user", "content": str(n)} for n in range(4)]
    async with coagent.connect(url, workspace) as ws:
        session = CoagentSession(ws, "chat")
        assert isinstance(session, Session)
        assert (await session.get_items(), await session.pop_item()) == ([], None)

        await session.add_items([])
        await session.add_items(items)
        assert [await session.get_items(limit) for limit in (None, 0, 2, 9)] == [items, [], items[2:], items]
        limited = CoagentSession(ws, "chat", session_settings=SessionSettings(limit=1))
        assert await limited.get_items() == items[3:]
        assert (await session.pop_item(), await session.get_items()) == (items[3], items[:3])

        await session.clear_session()
        assert await limited.get_items() == []


async def test_a_summary_stands_in_for_old_items(workspace):
    async with coagent.connect("memory://agents", workspace) as ws:
        session = CoagentSession(ws, "chat")
        await session.add_items([{"type": "reasoning", "id": "r", "summary": []}])
        thread = await ws.thread("chat")
        assert await thread.summarize(lambda items: "Too soon.", keep=0) is None  # its call is yet to come
        call = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
        await session.add_items([call, {"type": "function_call_output", "call_id": "1", "output": "[]"}])
        await thread.summarize(lambda items: "Nothing yet.", keep=0)

        assert await session.get_items() == [{"role": "user", "content": "Nothing yet."}]


def test_run_sync_with_a_blocking_workspace(url, workspace):
    with coagent.sync.connect(url, workspace) as ws:
        call = function_call("add_task", {"title": "Call back", "id": "t"}, call_id="1")
        planner = agent(call, assistant_message("Added."), tools=tools(ws))

        Runner.run_sync(planner, "Plan.", session=CoagentSession(ws, "chat"))

        assert ws.board.get("t").title == "Call back" and ws.thread("chat").info().length == 4


def test_a_run_whose_claim_has_ended_cannot_add_to_the_conversation(workspace):
    with coagent.sync.connect("memory://agents", workspace) as ws:
        ws.board.add("Answer", id="t")
        with pytest.raises(coagent.LeaseLost), ws.board.claim():
            with coagent.sync.connect("memory://agents", workspace) as other:
                other.board.cancel("t")
            Runner.run_sync(agent(assistant_message("Late.")), "Hi.", session=CoagentSession(ws, "chat"))

        assert ws.thread("chat").history() == []
