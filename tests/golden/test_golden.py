"""A failure here means that the stored format has changed. docs/format.md says what to do."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from typing import get_args

import pytest
from msgspec.msgpack import decode

import coagent
from coagent import values
from coagent.machine import wire
from coagent.machine.fold import apply
from coagent.machine.state import State
from coagent_transports import open_transport
from tests.golden.recording import effects, load
from tests.golden.scenario import BLOB, VALUES

GOLDEN = load()
SNAPSHOTS = [name for name in GOLDEN.blobs if name.startswith("snapshot-")]


def fold_from(state):
    for entry, expected in list(zip(GOLDEN.entries, GOLDEN.effects, strict=True))[state.position :]:
        assert effects(apply(state, *entry)[1]) == expected, f"at position {entry.position}"
    assert state == wire.decode_state(GOLDEN.state)
    assert wire.encode(state) == GOLDEN.state


def messages():
    bodies = (wire.unframe(entry.data) for entry in GOLDEN.entries)
    return [wire.decode_message(body) for body in bodies if body]


def test_the_log_folds_to_the_same_outcomes_and_state():
    fold_from(State())


@pytest.mark.parametrize("index", range(len(SNAPSHOTS)))
def test_a_snapshot_is_the_fold_so_far_and_leads_to_the_same_end(index):
    data, state = GOLDEN.blobs[SNAPSHOTS[index]], State()
    snapshot = wire.decode_snapshot(wire.unframe(data))
    for entry in GOLDEN.entries[: snapshot.state.position]:
        apply(state, *entry)
    assert wire.frame(wire.Snapshot(GOLDEN.history, state)) == data
    fold_from(snapshot.state)


def test_every_kind_of_message_and_command_is_recorded_and_is_written_as_it_was():
    assert set(map(type, messages())) == set(wire.Message.__subclasses__())
    assert [wire.frame(message) for message in messages()] == [
        entry.data for entry in GOLDEN.entries if entry.data.startswith(wire.MARK)
    ]
    batches = [message for message in messages() if isinstance(message, wire.Batch)]
    assert any(batch.more for batch in batches)
    kinds = set()
    for body in (batch.body for batch in batches if not (batch.more or batch.part)):
        calls = wire.decode_calls(body)
        assert decode(wire.encode(calls)) == decode(body)
        kinds |= {type(call.command) for call in calls}
    assert set(get_args(wire.AnyCommand)) - kinds == set(), "add these to tests/golden/scenario.py"


def test_values_are_written_as_they_were():
    assert values.encode(VALUES) == wire.decode_state(GOLDEN.state).records["values"].value


async def store_in(path, blobs):
    transport = await open_transport(str(path), "default")
    for name in blobs:
        await transport.put_blob(name, GOLDEN.blobs[name])
    await transport.close()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE workspaces SET history = ?", (GOLDEN.history,))
        db.executemany("INSERT INTO log_1 (position, timestamp, data) VALUES (?, ?, ?)", GOLDEN.entries)


@pytest.mark.parametrize("left_out", [[], SNAPSHOTS], ids=["from a snapshot", "from the first entry"])
async def test_users_read_what_was_written(tmp_path, left_out):
    await store_in(tmp_path / "state.db", GOLDEN.blobs.keys() - left_out)
    async with coagent.connect(tmp_path / "state.db") as ws:
        assert {record.key: record.value for record in await ws.records.list()} == {
            "blob": BLOB,
            "booked": 40,
            "in parts": "p" * 3000,
            "last": "after the last snapshot",
            "restored": "from another workspace",
            "spent": Decimal("0.5"),
            "values": VALUES,
        }
        assert repr((await ws.records.get("values")).value) == repr(VALUES)
        assert {task.id: (task.title, task.status) for task in await ws.board.list()} == {
            "tell": ("Call the customer", "ready"),
            "first": ("First", "done"),
            "second": ("Second", "blocked"),
            "child": ("Child", "blocked"),
            "refund": ("Refund", "done"),
        }
        first = await ws.board.get("first")
        assert (first.payload, first.result) == (VALUES, "the result of the first task")
        assert [attempt.outcome for attempt in first.attempts] == ["lost", "failed", "done"]

        case = await ws.case("ticket")
        assert await ws.cases() == ["ticket"]
        assert [(fact.value, fact.source) for fact in case.values("values")] == [(VALUES, "invoice")]
        assert {fact.author: fact.value for fact in case.values("refund")} == {"ada": 40, "bob": 50}
        assert [note.text for note in case.notes()] == ["Called twice"]
        assert (list(case.members("tags")), case.count("hits")) == (["vip"], 2)
        assert str(case.text("summary")) == "Refund 🌴 due"
        case.discard("tags", "vip")  # finds it by its fingerprint
        assert not case.members("tags")

        assert await ws.artifacts.get("report") == BLOB
        thread = await ws.thread("chat")
        assert [message.value["content"] for message in await thread.history()] == ["a", "b", "c"]
        assert "a and b" in str((await thread.messages())[0])
        async with ws.run("refund") as run:
            assert await run.step("plan", str, "another plan") == "the plan"
            assert await run.effect("charge", pytest.fail, -40, type=int) == 40
            assert await run.ask("approve", "Refund how much?") == 40
        assert (await ws.runs.get("again")).forked_from == "refund"
