import asyncio
import json
import os
import signal
import sys
import uuid

import pytest
from mcp import Client, StdioServerParameters

import coagent
from coagent.mcp import server
from coagent.tools import Tools

# Notes its process id, and becomes the server.
LAUNCHER = 'echo $$ > "$0"; exec "$@"'


@pytest.fixture
def client(workspace, tmp_path):
    def client(url, agent, *options):
        command = [sys.executable, "-m", "coagent", "mcp", "--url", url, "--workspace", workspace]
        arguments = ["-c", LAUNCHER, str(tmp_path / agent), *command, "--agent", agent, *options]
        return Client(StdioServerParameters(command="sh", args=arguments, env=dict(os.environ)))

    return client


@pytest.fixture
async def ws():
    async with coagent.connect(f"memory://{uuid.uuid4().hex}") as ws:
        yield ws


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return json.loads(result.content[0].text)


async def test_two_servers_racing_on_one_board_do_each_task_once(client, shared_url, workspace):
    both_have_one = asyncio.Barrier(2)

    async def work(agent):
        done = []
        async with client(shared_url, agent) as session:
            while task := (await call(session, "claim_task"))["task"]:
                if not done:
                    await both_have_one.wait()
                await call(session, "finish_task", id=task["id"], result=agent)
                done.append((task["id"], agent))
        return done

    async with coagent.connect(shared_url, workspace) as ws:
        await ws.board.add_many([{"title": f"Task {number}"} for number in range(30)])
        anns, bobs = await asyncio.gather(work("ann"), work("bob"))
        tasks = await ws.board.list()
    assert sorted(anns + bobs) == sorted((task.id, task.result) for task in tasks)
    assert {len(task.attempts) for task in tasks} == {1}


async def test_a_claim_is_renewed_while_the_server_lives_and_lapses_when_it_dies(client, workspace, tmp_path):
    url = str(tmp_path / "state.db")
    async with coagent.connect(url, workspace) as ws, client(url, "ann", "--ttl", "1.5") as session:
        await ws.board.add("A", id="a")
        await call(session, "claim_task")
        first_expiry = (await ws.board.get("a")).expires
        assert await ws.board.claim(wait=2) is None
        assert (await ws.board.get("a")).expires > first_expiry

        os.kill(int((tmp_path / "ann").read_text()), signal.SIGKILL)
        claim = await ws.board.claim(wait=None)
        assert [(attempt.agent, attempt.outcome) for attempt in claim.task.attempts] == [("ann", "lost")]


async def test_a_client_that_leaves_gives_its_task_back(client, workspace, tmp_path):
    url = str(tmp_path / "state.db")
    async with coagent.connect(url, workspace) as ws:
        await ws.board.add("A", id="a", needs=["billing"])
        async with client(url, "ann", "--skill", "billing") as session:
            assert (await call(session, "claim_task"))["task"]["id"] == "a"
        task = await ws.board.get("a")
    assert (task.status, task.attempts) == ("ready", [])


async def test_a_large_board_is_one_short_page_and_a_total(ws):
    await ws.board.add_many([{"title": f"Task {number} " * 50} for number in range(5000)])
    async with Client(server(Tools(ws))) as session:
        page = await call(session, "list_tasks")
        last = await call(session, "list_tasks", offset=4990)
    assert (page["total"], len(page["tasks"]), page["next_offset"]) == (5000, 20, 20)
    assert len(json.dumps(page)) < 4000
    assert (len(last["tasks"]), "next_offset" in last) == (10, False)


async def test_all_definitions_fit_in_2000_tokens(ws):
    async with Client(server(Tools(ws))) as session:
        tools = (await session.list_tools()).tools
    definitions = json.dumps([tool.model_dump(by_alias=True, exclude_none=True) for tool in tools])
    assert len(definitions) / 3 < 2000  # tokenizers take more than three characters of this at a time


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("show_task", {"id": "nope"}, "no task 'nope'"),
        ("add_task", {"title": "A", "depends_on": ["b"]}, "takes title, details, id, after"),
        ("finish_task", {"id": "a", "result": "", "outcome": "ok"}, "'done', 'failed' or 'released'"),
        ("claim_task", {"wait_seconds": -1}, "at least 0"),
        ("complete_task", {}, "finish_task"),
    ],
)
async def test_a_wrong_call_tells_the_model_how_to_put_it_right(ws, tool, arguments, advice):
    async with Client(server(Tools(ws))) as session:
        result = await session.call_tool(tool, arguments)
    assert result.is_error
    assert advice in result.content[0].text
    assert await ws.board.list() == []


@pytest.mark.parametrize("value", ["40", 40, 40.5, True, '{"a": 1}', "null"])
async def test_a_fact_keeps_its_type(ws, value):
    async with Client(server(Tools(ws))) as session:
        await call(session, "set_fact", case="ticket", field="refund", value=value)
    stored = (await ws.case("ticket")).get("refund")
    assert (stored, type(stored)) == (value, type(value))
