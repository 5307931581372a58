"""The tools as plain functions."""

import asyncio
import inspect
import json
import typing
import uuid

import pytest

import coagent
from coagent.tools import Tools


@pytest.fixture
def address():
    return f"memory://{uuid.uuid4().hex}"


class Model:
    def __init__(self, ws):
        self.ws, self._functions = ws, {function.__name__: function for function in Tools(ws).functions()}

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            return json.loads(await self._functions[name](*args, **kwargs))

        return call


@pytest.fixture
async def ann(address):
    async with coagent.connect(address, agent="ann") as ws:
        yield Model(ws)


@pytest.fixture
async def bob(address):
    async with coagent.connect(address, agent="bob") as ws:
        yield Model(ws)


async def refunds(model):
    return sorted(fact.value for fact in (await model.ws.case("ticket")).values("refund"))


async def test_a_result_reaches_the_next_task(ann, bob):
    await ann.add_task("Look up", id="look")
    await ann.add_task("Refund", "Order 7", id="refund", after=["look"])
    await ann.claim_task()
    assert (await ann.list_tasks())["claimed_by_you"] == ["look"]
    assert "wait_seconds" in (await bob.claim_task())["next"]
    waiting = asyncio.create_task(bob.claim_task(wait_seconds=50))
    await ann.finish_task("look", "$40")
    claim = await waiting
    assert (claim["task"]["details"], claim["inputs"]) == ("Order 7", {"look": "$40"})


async def test_the_next_worker_learns_what_went_wrong(ann, bob):
    await ann.add_task("Refund", id="refund")
    await ann.claim_task()
    await ann.finish_task("refund", "The bank is down", "failed")
    [attempt] = (await bob.claim_task(wait_seconds=50))["task"]["attempts"]
    assert attempt == {"by": "ann", "outcome": "failed", "error": "The bank is down"}


async def test_a_refusal_says_what_changed_and_what_to_do(ann, bob):
    await ann.add_task("Refund", id="refund", needs=["billing"])
    assert "billing" in (await ann.claim_task())["next"]
    assert "another task" in (await bob.add_task("Other", id="refund"))["error"]
    await ann.claim_task("refund", ["billing"])
    assert "held by 'ann'" in (await bob.claim_task("refund", ["billing"]))["error"]
    assert "Call claim_task first" in (await bob.finish_task("refund", "mine"))["error"]
    await bob.ws.board.cancel("refund")
    refusal = (await ann.finish_task("refund", "done"))["error"]
    assert "bob cancelled" in refusal
    assert "call claim_task" in refusal


async def test_files_are_reserved_until_the_task_ends(ann, bob, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for model, id in ((ann, "a"), (bob, "b")):
        await model.add_task(id, id=id)
        await model.claim_task(id)
    await ann.reserve_files("a", ["./src/"])
    assert "'ann' holds" in (await bob.reserve_files("b", [str(tmp_path / "src/app.py")]))["error"]
    await ann.finish_task("a", "", "released")
    assert "reserved" in await bob.reserve_files("b", ["src/app.py"])


async def test_a_write_replaces_only_what_the_model_has_read(ann, bob):
    await bob.set_fact("ticket", "refund", 40)
    await ann.read_case("ticket")
    await bob.set_fact("ticket", "refund", 60)
    for _ in range(2):  # being told of a conflict is not a read: the next call may be on its way already
        answer = await ann.set_fact("ticket", "refund", 45)
        assert {"value": 60, "by": "bob"} in answer["conflict"]
        assert await refunds(bob) == [45, 60]
    assert (await ann.read_case("ticket", "refund"))["conflict"] is True
    assert await ann.set_fact("ticket", "refund", 50) == {"saved": True}
    assert await refunds(bob) == [50]


async def test_a_value_that_was_cut_short_or_on_another_page_has_not_been_read(ann, bob):
    await bob.set_fact("ticket", "a long one", "x" * 5000)
    for number in range(25):
        await bob.set_fact("ticket", f"field {number:02}", number)
    page = await ann.read_case("ticket")
    assert (page["next_offset"], len(json.dumps(page)) < 3000) == (20, True)
    assert "conflict" in await ann.set_fact("ticket", "a long one", "short")
    assert "conflict" in await ann.set_fact("ticket", "field 24", "unseen")
    assert "conflict" not in await ann.set_fact("ticket", "field 00", "seen")


async def test_context_has_the_claim_and_the_case_and_counts_as_a_read(ann, bob):
    await bob.set_fact("ticket", "refund", 40, source="invoice 881")
    await bob.add_note("ticket", "The customer called twice")
    await ann.add_task("Send the refund")
    await ann.claim_task()
    text = (await ann.get_context("How large is the refund?", ["ticket"]))["text"]
    assert all(part in text for part in ("invoice 881", "called twice", "Send the refund"))
    await ann.set_fact("ticket", "refund", 45)
    assert await refunds(bob) == [45]


async def test_waiting_misses_nothing_between_calls(ann, bob):
    await bob.add_task("A", id="a")
    await bob.add_note("ticket", "Hello")
    assert [change["name"] for change in (await ann.wait_for_changes())["changes"]] == ["a", "ticket"]
    assert (await ann.wait_for_changes(wait_seconds=0))["changes"] == []
    waiting = asyncio.create_task(ann.wait_for_changes("b"))
    await bob.add_task("Other")
    await bob.add_task("B", id="b")
    assert (await waiting)["changes"] == [{"kind": "task", "name": "b", "action": "added", "by": "bob"}]


def test_a_sync_workspace_serves_both_blocking_and_async_callers(address):
    with coagent.sync.connect(address) as ws:
        tools = Tools(ws)
        blocking = {function.__name__: function for function in tools.blocking_functions()}
        awaitable = {function.__name__: function for function in tools.functions()}
        blocking["add_task"]("A", id="a")
        asyncio.run(awaitable["claim_task"]())
        blocking["finish_task"]("a", "fine")
        assert ws.board.get("a").result == "fine"


async def test_frameworks_can_read_a_schema_from_each_function(ann):
    tools = Tools(ann.ws)
    for function in (*tools.functions(), *tools.blocking_functions()):
        hints = typing.get_type_hints(function)
        assert hints.pop("return") is str
        assert list(hints) == list(inspect.signature(function).parameters)
        assert function.__doc__


async def test_what_a_model_says_on_release_reaches_the_next_worker(ann, bob):
    await ann.add_task("Port it", id="port")
    await ann.claim_task()
    await ann.finish_task("port", "Half is done, on branch port", "released")
    assert (await bob.claim_task())["task"]["notes"] == [
        {"by": "ann", "text": "Half is done, on branch port"}
    ]


async def test_a_restarted_model_is_told_to_wait_for_its_earlier_claim(ann):
    await ann.add_task("Port it", id="port")
    await ann.claim_task()
    restarted = Model(ann.ws)
    assert "wait_seconds=50" in (await restarted.finish_task("port", "Done"))["error"]
    assert "wait_seconds=50" in (await restarted.claim_task("port"))["error"]


async def test_a_list_shows_needs_and_context_comes_from_a_claim_alone(ann):
    await ann.add_task("Port the parser", needs=["Python"])
    assert (await ann.list_tasks())["tasks"][0]["needs"] == ["Python"]
    assert "name `cases`" in (await ann.get_context("What now?"))["error"]
    await ann.claim_task(skills=["Python"])
    assert "Port the parser" in (await ann.get_context("What now?"))["text"]
