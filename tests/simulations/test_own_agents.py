import asyncio
import random
from html.parser import HTMLParser

import anyio
import pytest

from coagent import InvalidValue
from coagent_simulations import SimulationFailed, note, simulate
from examples import simulate_agent as example


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def failure_of(agents, invariant=None, **options):
    with pytest.raises(SimulationFailed) as raised:
        simulate(agents, invariant, **options)
    return raised.value


def test_the_planted_bug_is_found_and_its_seed_repeats_it():
    agents, options = [example.careless_agent] * 2, {"setup": example.setup}
    failure = failure_of(agents, example.each_order_is_paid_once, **options)
    assert f"seed={failure.seed}" in str(failure) and "the bank paid" in str(failure)
    assert failure.timeline.exists()
    again = failure_of(agents, example.each_order_is_paid_once, seed=failure.seed, **options)
    assert again.events == failure.events


def test_the_planted_bug_needs_a_fault_to_show():
    simulate(
        [example.careless_agent] * 2, example.each_order_is_paid_once, setup=example.setup, storm=0, seeds=5
    )


def test_the_fixed_agent_passes():
    assert example.crash_test(example.careful_agent).reached["fault: crash"] > 20


async def count_to_twenty(ws):
    for number in range(20):
        await ws.records.increment("count", key=str(number))
        await asyncio.sleep(1)


def test_a_crashed_agent_is_started_again_and_gets_no_clean_up():
    async def agent(ws):
        try:
            await count_to_twenty(ws)
        finally:
            note("cleaned up")

    histories = (failure_of([agent], lambda ws: False, seed=seed).events for seed in range(50))
    events = next(events for events in histories if any(event.name == "crash" for event in events))
    crashed = {event.process for event in events if event.name == "crash"}
    cleaned = {event.process for event in events if event.name == "cleaned up"}
    assert cleaned and not cleaned & crashed
    assert sum(event.name == "record count written" for event in events) == 20


def test_a_pause_freezes_every_task_of_its_process():
    async def agent(ws):
        async def tick():
            while True:
                note("tick")
                await asyncio.sleep(0.5)

        ticking = asyncio.create_task(tick())
        await count_to_twenty(ws)
        ticking.cancel()

    longest = 0
    for seed in range(20):
        paused = {}
        for event in failure_of([agent], lambda ws: False, seed=seed).events:
            if event.name == "pause":
                paused[event.process] = event.time
            elif event.name == "over" and event.data["fault"] == "pause":
                longest = max(longest, event.time - paused.pop(event.process))
            assert not (event.name == "tick" and event.process in paused)
    assert longest > 30


def test_agents_that_use_anyio_threads_and_random_are_repeatable():
    async def agent(ws):
        async def child(number):
            try:
                await anyio.sleep_forever()
            finally:
                note(f"cancelled {number}")

        async with anyio.create_task_group() as group:
            for number in range(20):
                group.start_soon(child, number)
            note(f"{await asyncio.to_thread(random.random)} {await anyio.to_thread.run_sync(random.random)}")
            group.cancel_scope.cancel()

    first, second = (failure_of([agent], lambda ws: False, seed=1, storm=0).events for _ in range(2))
    assert first == second
    assert [e.name for e in first if e.name.startswith("cancelled")] == [f"cancelled {n}" for n in range(20)]


async def test_it_can_be_called_from_an_async_test():
    loop = asyncio.get_running_loop()
    assert simulate([count_to_twenty], seeds=3).seeds == range(3)
    assert asyncio.get_running_loop() is loop


async def raises(ws):
    raise KeyError("order")


async def leaves_a_failed_task(ws):
    asyncio.get_running_loop().create_task(raises(ws))
    await asyncio.sleep(1)


async def waits_for_ever(ws):
    await asyncio.Event().wait()


async def uses_the_network(ws):
    await asyncio.open_unix_connection("model.sock")


async def asserts(ws):
    assert await ws.records.get("order"), "no such order"


def is_not_async(ws):
    pass


@pytest.mark.parametrize(
    ("agent", "rule", "message"),
    [
        (raises, "no unexpected error", "KeyError: 'order'"),
        (leaves_a_failed_task, "no unexpected error", "never retrieved"),
        (waits_for_ever, "all work finishes", "waits_for_ever"),
        (uses_the_network, "no unexpected error", "stand-in"),
        (asserts, "no unexpected error", "AssertionError: no such order"),
    ],
)
def test_an_agent_that_goes_wrong_is_named_with_the_cause(agent, rule, message):
    violation = failure_of({"clerk": agent}, storm=0).violation
    assert (violation.rule, violation.process) == (rule, "clerk.1")
    assert message in violation.message


@pytest.mark.parametrize(
    "options",
    [
        {"agents": []},
        {"agents": raises},
        {"agents": {"store": raises}},
        {"seeds": 0},
        {"agents": [is_not_async]},
        {"may_raise": KeyError},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(InvalidValue):
        simulate(**{"agents": [raises]} | options)


def test_what_agents_write_stays_text_in_the_timeline():
    text = '"><img src=x><script>alert(1)</script>'

    async def agent(ws):
        note(text)
        await ws.records.put(text, 1)
        raise ValueError(text)

    tags, words, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = words.append
    parser.feed(failure_of({text: agent}, storm=0).timeline.read_text())
    assert "table" in tags and not tags & {"img", "script"}
    assert text in words


async def add_a_task(ws):
    await ws.board.add("Divide", id="sum", max_attempts=20)


async def divides_by_zero(ws):
    async def handle(claim):
        return 1 / 0

    await ws.board.work(handle, until_idle=True)


def test_an_error_in_a_handler_fails_the_seed_unless_it_is_expected():
    message = str(failure_of([divides_by_zero], setup=add_a_task, seeds=5))
    assert "task 'sum' raised ZeroDivisionError" in message and "return 1 / 0" in message
    simulate([divides_by_zero], setup=add_a_task, may_raise=[ArithmeticError], within=10_000, seeds=3)


def test_an_error_in_a_task_group_is_named_first():
    async def agent(ws):
        async with asyncio.TaskGroup() as group:
            group.create_task(raises(ws))

    assert failure_of([agent], storm=0).violation.message.startswith("KeyError: 'order'")


def test_a_handler_that_sleeps_durably_has_not_failed():
    async def agent(ws):
        async def handle(claim):
            async with claim.run() as run:
                await run.sleep("nap", 100)

        await ws.board.work(handle, until_idle=True)

    async def is_done(ws):
        return (await ws.board.get("sum")).status == "done"

    simulate([agent], is_done, setup=add_a_task, seeds=5)


def test_a_hang_names_the_agents_line_and_the_tasks_that_hold_it_up():
    options = {"setup": add_a_task, "may_raise": [ZeroDivisionError], "storm": 0, "within": 10}
    failure = failure_of([divides_by_zero], **options)
    assert f"waits in divides_by_zero ({__file__}:" in failure.violation.message
    assert failure.violation.message.endswith(" > Board.work.")
    assert "Task 'sum' is blocked. Last error: ZeroDivisionError" in str(failure)


@pytest.mark.parametrize("invariant", [lambda ws: ws.nothing, lambda ws: ws.records.list(), lambda ws: 0])
def test_an_invariant_that_raises_or_is_false_does_not_hold(invariant):
    failure = failure_of([lambda ws: asyncio.sleep(1)], invariant, storm=0)
    assert failure.violation.rule == "the invariant holds"
