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


def is_not_async(ws):
    pass


@pytest.mark.parametrize(
    ("agent", "rule", "message"),
    [
        (raises, "no unexpected error", "KeyError: 'order'"),
        (leaves_a_failed_task, "no unexpected error", "never retrieved"),
        (waits_for_ever, "all work finishes", "waits_for_ever"),
        (uses_the_network, "no unexpected error", "stand-in"),
        (is_not_async, "no unexpected error", "async function"),
    ],
)
def test_an_agent_that_goes_wrong_is_named_with_the_cause(agent, rule, message):
    violation = failure_of({"clerk": agent}, storm=0).violation
    assert (violation.rule, violation.process) == (rule, "clerk.1")
    assert message in violation.message


@pytest.mark.parametrize(
    "options", [{"agents": []}, {"agents": raises}, {"agents": {"store": raises}}, {"seeds": 0}]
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
