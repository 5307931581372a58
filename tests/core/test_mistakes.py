"""What newcomers get wrong is named, and costs them no data."""

import asyncio
import logging

import pytest

import coagent
from coagent import InvalidValue
from tests.support import eventually


async def test_an_update_whose_function_returns_nothing_changes_nothing(ws):
    await ws.records.put("list", [1])
    with pytest.raises(InvalidValue, match="returned None"):
        await ws.records.update("list", lambda items: items.append(2))
    assert (await ws.records.get("list")).value == [1]


async def test_a_list_of_messages_is_not_stored_as_one(ws):
    thread = await ws.thread("chat")
    with pytest.raises(InvalidValue, match=r"append\(\*messages\)"):
        await thread.append([{"role": "user", "content": "Hi"}])
    assert await thread.messages() == []


async def test_the_wrong_kind_of_block_is_named(ws, store):
    with pytest.raises(TypeError, match="async with"):
        await coagent.connect(store)
    with pytest.raises(AttributeError, match=r"with coagent\.sync\.connect"):
        coagent.sync.connect(store).board.add("Check")
    for block in (coagent.connect(store), ws.lease("a"), ws.transaction(), ws.run("r")):
        with pytest.raises(TypeError, match="async with"), block:
            pass


async def test_a_program_and_the_shell_agree_on_the_environment(store, monkeypatch):
    for name, value in {"URL": store, "WORKSPACE": "support", "AGENT": "triage"}.items():
        monkeypatch.setenv(f"COAGENT_{name}", value)
    async with coagent.connect() as ws, coagent.connect(workspace="default", agent="ann") as named:
        assert (ws.name, ws.agent, named.name, named.agent) == ("support", "triage", "default", "ann")


async def test_a_plain_handler_gets_a_sync_workspace(ws):
    await ws.board.add("Count", id="t")
    await ws.board.work(lambda claim: claim.workspace.records.increment("n", 5), until_idle=True)
    assert await ws.board.wait("t") == 5


async def test_an_outage_and_its_end_are_logged(ws, wire, caplog, monkeypatch):
    monkeypatch.setattr("coagent.replica.writer.WORTH_A_WARNING", 0.1)
    caplog.set_level(logging.INFO, "coagent")
    with wire.cut():
        putting = asyncio.create_task(ws.records.put("k", 1))
        await eventually(lambda: "the wire is cut" in caplog.text)
    await putting
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
