import asyncio

import pytest

import coagent
from coagent import InvalidState, InvalidValue, LeaseHeld, NotFound, RunChanged
from tests.runs.outside import Crash, statuses
from tests.support import Wire, eventually


async def test_a_recorded_step_is_returned_without_calling(url, workspace, outside):
    for prompt in ("first", "arguments are not compared"):
        async with coagent.connect(url, workspace) as ws, ws.run("r") as run:
            assert await run.step("plan", outside.does("plan", (1, {2})), prompt) == (1, {2})

    assert outside.calls == [("plan", "first")]


async def test_changing_a_result_does_not_change_the_record(ws):
    for _ in range(2):
        async with ws.run("r") as run:
            found = await run.step("list", lambda: [1])
            assert found == [1]
            found.append(2)


async def test_a_name_used_twice_in_one_pass_raises(ws, outside):
    for _ in range(2):
        async with ws.run("r") as run:
            await run.step("a", outside.does("a"))
            with pytest.raises(InvalidState, match="'r' has used the name 'a'"):
                await run.step("a", outside.does("again"))

    assert outside.calls == ["a"]


async def test_a_step_that_raises_runs_again_and_sees_its_earlier_errors(ws, outside):
    with pytest.raises(KeyError):
        async with ws.run("r") as run:
            await run.step("a", outside.does("a", KeyError("gone")), retries=2, backoff=0)
    info = await ws.runs.get("r")
    assert (info.status, info.error, outside.calls) == ("failed", "KeyError: 'gone'", ["a"] * 3)

    async with ws.run("r") as run:
        assert await run.step("a", run.errors, "a") == ["KeyError: 'gone'"] * 3
    assert (await ws.runs.get("r")).status == "done"


async def test_the_pause_between_tries_doubles(ws, outside, monkeypatch):
    pauses, sleep, me = [], asyncio.sleep, asyncio.current_task()

    async def noting(seconds):
        if asyncio.current_task() is me:
            pauses.append(seconds)
        await sleep(0 if asyncio.current_task() is me else seconds)

    async with ws.run("r") as run:
        with monkeypatch.context() as patch, pytest.raises(OSError):
            patch.setattr(asyncio, "sleep", noting)
            await run.step("a", outside.does("a", OSError()), retries=4, backoff=10)

    assert [pause for pause in pauses if pause >= 1] == [10, 20, 40, 60]


async def test_a_step_that_is_tried_again_keeps_the_steps_inside_it(ws, outside):
    async def outer():
        inner = await run.step("inner", outside.does("inner", 7))
        if not run.errors("outer"):
            raise OSError("once")
        return inner

    async with ws.run("r") as run:
        assert await run.step("outer", outer, retries=1, backoff=0) == 7
    assert outside.calls == ["inner"]


async def test_a_result_that_cannot_be_stored_names_run_and_step_and_loses_nothing(ws):
    with pytest.raises(InvalidValue, match="step 'bad' in run 'r'"):
        async with ws.run("r") as run:
            await run.step("good", lambda: 1)
            await run.step("bad", object)

    async with ws.run("r") as run:
        assert [await run.step("good", lambda: 0), await run.step("bad", lambda: 2)] == [1, 2]


async def test_a_step_cannot_become_an_effect(ws, outside):
    async with ws.run("r") as run:
        await run.step("mail", outside.does("mail"))
    with pytest.raises(RunChanged, match="'mail' of run 'r'"):
        async with ws.run("r") as run:
            await run.effect("mail", outside.does("mail"))

    assert outside.calls == ["mail"]


async def test_misuse_is_named(ws):
    run = ws.run("r")
    with pytest.raises(InvalidState, match="block"):
        await run.step("a", int)
    async with run:
        with pytest.raises(InvalidValue, match="takes the function"):
            await run.step("a", 3)
        with pytest.raises(InvalidValue, match="name"):
            await run.step("", int)
        with pytest.raises(InvalidValue, match="retries"):
            await run.step("a", int, retries=-1)
    with pytest.raises(InvalidState, match="block"):
        await run.effect("a", int)
    with pytest.raises(NotFound):
        await ws.runs.get("unknown")


async def test_a_run_shows_its_owner_and_who_did_each_step(ws, other):
    with pytest.raises(Crash):
        async with ws.run("r") as run:
            await run.step("a", lambda: 1)
            info = await other.runs.get("r")
            assert (info.status, info.owner) == ("running", "ada")
            with pytest.raises(LeaseHeld, match="ada"):
                await other.run("r", wait=0).__aenter__()
            raise Crash
    assert [info.id for info in await eventually(lambda: ws.runs.list("interrupted"))] == ["r"]

    async with other.run("r") as run:
        await run.step("b", lambda: 2)
    steps = (await ws.runs.get("r")).steps
    assert [(step.name, step.result, step.author) for step in steps] == [("a", 1, "ada"), ("b", 2, "bob")]


async def test_a_step_that_ends_during_an_outage_is_recorded_afterwards(place, outside):
    wire = Wire(place)

    async def work():
        outside.calls.append("work")
        wire.connected = False
        asyncio.get_running_loop().call_later(1.5, setattr, wire, "connected", True)
        return 1

    async with coagent.connect(wire, timeout=1) as ws:
        for _ in range(2):
            async with ws.run("r") as run:
                assert await run.step("a", work) == 1
    assert outside.calls == ["work"]


def order(tx):
    tx.increment("stock", -1)
    tx.append("chat", "ordered")
    return tx.add_task("Ship")


async def test_a_transactions_writes_happen_once(ws):
    ids = []
    for _ in range(2):
        async with ws.run("r") as run:
            ids.append(await run.transaction("order", order))

    assert ids == [task.id for task in await ws.board.list()] * 2
    assert (await ws.records.get("stock")).value == -1
    assert await (await ws.thread("chat")).messages() == ["ordered"]


@pytest.mark.parametrize("ending", [lambda: 1 / 0, object], ids=["raises", "cannot be stored"])
async def test_a_transaction_that_does_not_finish_writes_nothing(ws, ending):
    async with ws.run("r") as run:
        with pytest.raises((ZeroDivisionError, InvalidValue)):
            await run.transaction("order", lambda tx: order(tx) and ending())

    assert (await ws.records.get("stock"), await ws.threads(), await ws.board.list()) == (None, [], [])
    assert await statuses(ws, "r") == {"order": "failed"}


async def test_a_transaction_that_loses_a_race_runs_again(ws, other):
    await ws.records.put("n", 0)

    async def add_ten(tx):
        n = (await tx.get("n")).value
        if n == 0:
            await other.records.increment("n")
        tx.put("n", n + 10)
        return n

    async with ws.run("r") as run:
        assert await run.transaction("add", add_ten) == 1
    assert (await ws.records.get("n")).value == 11


async def test_a_transaction_can_complete_the_task_of_its_run(ws):
    async def handler(claim):
        async def finish(tx):
            tx.complete(claim, "paid")

        async with claim.run() as run:
            await run.transaction("finish", finish)

    await ws.board.add("Pay", id="t")
    await ws.board.work(handler, until_idle=True)

    assert (await ws.board.wait("t"), (await ws.runs.get("t")).status) == ("paid", "done")


async def test_keyed_writes_between_steps_happen_once(ws):
    for _ in range(2):
        async with ws.run("r") as run:
            case, thread = await ws.case("c"), await ws.thread("chat")
            case.note("seen", key=run.key("note"))
            case.increment("hits", key=run.key("hits"))
            await ws.records.increment("spent", 5, key=run.key("spent"))
            await thread.append("hello", key=run.key("hello"))

    assert (len(case.notes()), case.count("hits"), await thread.messages()) == (1, 1, ["hello"])
    assert (await ws.records.get("spent")).value == 5
