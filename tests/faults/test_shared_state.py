"""Case files and records: no write is lost, and none comes back changed."""

import gzip
import json
import logging
import time
from logging.handlers import BufferingHandler

import pytest

import coagent
from coagent import Conflicted, InvalidValue
from tests.support import Child, children


async def write_the_first_note(parent, index, place):
    async with coagent.connect(*place) as ws:
        case = await ws.case("new")
        await parent.ready()
        case.note(f"note {index}")
        case.text("summary").append(f"<{index}>")
        await ws.flush()
        await parent.ready()
        await ws.refresh()
        return [note.text for note in case.notes()], str(case.text("summary"))


async def test_two_processes_that_each_begin_one_case_see_both_notes_in_one_order(ws, place):
    with children(2, write_the_first_note, place) as writers:
        await writers.start_together()
        await writers.start_together()
        one, other = await writers.results()
    case = await ws.case("new")
    notes, summary = [note.text for note in case.notes()], str(case.text("summary"))
    assert one == other == (notes, summary)
    assert sorted(notes) == ["note 0", "note 1"]
    assert summary in ("<0><1>", "<1><0>")


async def set_owed(parent, place, value, *, read_first=False, replaces=None):
    async with coagent.connect(*place) as ws:
        case = await ws.case("ticket")
        if read_first:
            case.get("owed")
        case.set("owed", value, replaces=replaces)


@pytest.mark.parametrize("through", ["the handle that read", "a new process", "the ids that were read"])
async def test_a_value_that_the_writer_never_saw_survives_as_a_conflict(ws, place, through):
    case = await ws.case("ticket")
    case.set("owed", 40)
    [read] = case.values("owed")
    await ws.flush()
    with Child(set_owed, place, 50, read_first=True) as other:
        await other.result()
    await ws.refresh()

    if through == "the handle that read":
        case.set("owed", 60)
    else:
        with Child(set_owed, place, 60, replaces=None if through == "a new process" else [read.id]) as again:
            await again.result()
    await ws.refresh()
    with pytest.raises(Conflicted) as conflict:
        case.get("owed")
    assert sorted(fact.value for fact in conflict.value.values) == [50, 60]


async def read_text(parent, place):
    async with coagent.connect(*place) as ws:
        return str((await ws.case("file")).text("body"))


@pytest.mark.parametrize(("before", "after"), [("é1234", "é1X234"), ("🌴abcd", "🌴aXbcd")])
async def test_positions_in_a_text_count_code_points(ws, place, before, after):
    text = (await ws.case("file")).text("body")
    text.append(before)
    text.insert(2, "X")
    await ws.flush()
    with Child(read_text, place) as reader:
        assert await reader.result() == str(text) == after


async def test_a_real_editing_session_gives_its_final_text_in_another_process(ws, place, shared_data):
    trace = json.loads(gzip.decompress((shared_data / "editing/sveltecomponent.json.gz").read_bytes()))
    text = (await ws.case("file")).text("body")
    for transaction in trace["txns"]:
        for position, deleted, inserted in transaction["patches"]:
            if deleted:
                text.delete(position, deleted)
            if inserted:
                text.insert(position, inserted)
    await ws.flush()
    with Child(read_text, place) as reader:
        assert await reader.result() == trace["endContent"]


async def count_with_a_broken_clock(parent, place):
    """On SQLite this process's clock is the store's as well."""
    now = time.time_ns()
    time.time_ns, time.time = lambda: now, lambda: now / 1e9
    async with coagent.connect(*place) as ws:
        case, record = await ws.case("ticket"), await ws.records.put("count", 0)
        for number in range(1, 1001):
            if number == 500:
                now -= 3600 * 10**9
            case.set("count", case.get("count", default=0) + 1)
            record = await ws.records.put("count", number, version=record.version)


async def test_a_clock_that_stands_still_and_goes_back_causes_no_conflict(ws, place):
    with Child(count_with_a_broken_clock, place) as counter:
        await counter.result()
    assert (await ws.case("ticket")).get("count") == (await ws.records.get("count")).value == 1000


async def update_a_hundred_times(parent, index, place):
    complaints = BufferingHandler(capacity=10**6)
    complaints.setLevel(logging.WARNING)
    logging.getLogger().addHandler(complaints)
    async with coagent.connect(*place) as ws:
        await parent.ready()
        totals = [await ws.records.update("total", lambda total: total + 1, default=0) for _ in range(100)]
    return totals, [record.getMessage() for record in complaints.buffer]


async def test_eight_processes_updating_one_record_lose_nothing_and_log_nothing(ws, place):
    with children(8, update_a_hundred_times, place) as updaters:
        await updaters.start_together()
        totals, logs = zip(*await updaters.results(), strict=True)
    assert (await ws.records.get("total")).value == 800
    assert sorted(total for own in totals for total in own) == list(range(1, 801))
    assert logs == ([],) * 8


async def read_everywhere(parent, place, names):
    async with coagent.connect(*place) as ws:
        case, found = await ws.case("values"), []
        for name in names:
            task = await ws.board.get(name)
            found.append([(await ws.records.get(name)).value, case.get(name), task.payload, task.result])
        return found


async def test_values_reach_another_process_equal_and_of_the_same_type(ws, place):
    values, case = [3, 3.0, True, {(1, 2)}, {1: 2}, 2**64, b"3", ("a", [None])], await ws.case("values")
    for value in values:
        name = repr(value)
        case.set(name, value)
        await ws.records.put(name, value)
        await ws.board.add(name, id=name, payload=value)
        await (await ws.board.claim(name)).complete(value)
    with Child(read_everywhere, place, list(map(repr, values))) as reader:
        assert repr(await reader.result()) == repr([[value] * 4 for value in values])


async def test_an_object_of_no_known_type_is_refused_at_the_call(ws):
    await ws.board.add("Task")
    case, claim, value = await ws.case("values"), await ws.board.claim(), {"deep": [object()]}
    cursor = ws.cursor
    with pytest.raises(InvalidValue, match="object"):
        case.set("value", value)
    with pytest.raises(InvalidValue, match="object"):
        ws.board.add_nowait("Task", payload=value)
    for call in (ws.records.put("value", value), ws.board.add("Task", payload=value), claim.complete(value)):
        with pytest.raises(InvalidValue, match="object"):
            await call
    await ws.refresh()
    assert ws.cursor == cursor
