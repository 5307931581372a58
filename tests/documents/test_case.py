import gc
import math
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

from coagent import limits
from coagent.errors import InvalidValue, LimitExceeded, Unavailable
from tests.documents.network import merge, sync


def test_two_first_notes_both_survive_in_one_order(ann, bob):
    ann.case.note("a")
    bob.case.note("b")
    sync(ann, bob)
    assert ann.case.notes() == bob.case.notes()
    assert {note.text for note in ann.case.notes()} == {"a", "b"}


def test_a_note_follows_those_that_had_arrived_whatever_the_clock(network, ann, bob):
    for turn in range(12):
        (ann, bob)[turn % 2].case.note(str(turn))
        network.wall -= 1
        sync(ann, bob)
    assert [int(note.text) for note in bob.case.notes()] == list(range(12))


def test_a_key_counts_once_across_replicas_and_later_processes(network, ann, bob):
    for peer, amount in ((ann, Decimal("1.50")), (bob, 2.5)):
        assert peer.case.note(peer.agent, key="k") == peer.case.note("again", key="k")
        peer.case.increment("paid", amount, key="k")
    later = network.join("later")
    sync(ann, bob, later)
    later.case.note("later", key="k")
    later.case.increment("paid", 7, key="k")
    assert later.unsent == []
    assert len(ann.case.notes()) == 1
    assert ann.case.notes() == bob.case.notes()
    assert {repr(peer.case.count("paid")) for peer in (ann, bob, later)} in ({"Decimal('1.50')"}, {"2.5"})


@pytest.mark.parametrize(
    ("amounts", "total"),
    [
        ([2**70, 1, -3], 2**70 - 2),
        ([1e16, 1.0, -1e16], 1.0),
        ([Decimal("0.10"), 10**40, Decimal("0.2")], Decimal(f"{10**40}.30")),
    ],
)
def test_counters_sum_exactly_in_any_order(ann, bob, amounts, total):
    for peer, amount in zip((ann, bob, ann), amounts, strict=True):
        peer.case.increment("n", amount)
    sync(ann, bob)
    assert repr(ann.case.count("n")) == repr(bob.case.count("n")) == repr(total)


def test_an_add_wins_over_a_concurrent_discard(ann, bob):
    for member in ("vip", (1, 2)):
        ann.case.add("tags", member)
    sync(ann, bob)
    ann.case.add("tags", "vip")
    bob.case.discard("tags", "vip")
    bob.case.discard("tags", (1, 2))
    assert bob.case.sets() == []
    sync(ann, bob)
    assert ann.case.members("tags") == bob.case.members("tags") == {"vip"}


def fill(case, name="entries"):
    case.set(name, {1: 2**63})
    case.note(name)
    case.add(name, 1)
    case.increment(name)
    case.text(name).append("é")


def contents(case):
    return (
        case.facts(),
        [note.text for note in case.notes()],
        {name: case.members(name) for name in case.sets()},
        {name: case.count(name) for name in case.counters()},
        {name: str(case.text(name)) for name in case.texts()},
    )


@pytest.mark.parametrize("name", ["entries", "a\0b", "🌴"])
def test_each_kind_has_its_own_names(ann, bob, name):
    fill(ann.case, name)
    sync(ann, bob)
    assert (bob.case.count("x"), bob.case.members("x"), str(bob.case.text("x"))) == (0, set(), "")
    assert contents(bob.case) == ({name: {1: 2**63}}, [name], {name: {1}}, {name: 1}, {name: "é"})


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda case: case.set("x", object()), InvalidValue),
        (lambda case: case.set("\ud800", 1), InvalidValue),
        (lambda case: case.set("x", 1, ttl=0), InvalidValue),
        (lambda case: case.set("x", 1, source=7), InvalidValue),
        (lambda case: case.set("x", 1, replaces=7), InvalidValue),
        (lambda case: case.set("x", bytes(limits.EDIT_BYTES)), LimitExceeded),
        (lambda case: case.note("\ud800"), InvalidValue),
        (lambda case: case.add("x", [1]), InvalidValue),
        (lambda case: case.increment("x", True), InvalidValue),
        (lambda case: case.increment("x", math.nan), InvalidValue),
        (lambda case: case.increment("x", Decimal("1e-999999")), LimitExceeded),
        (lambda case: case.text("x").append("\ud800"), InvalidValue),
        (lambda case: case.text("x").append("é" * limits.EDIT_BYTES), LimitExceeded),
        (lambda case: case.text("x").insert(1, "a"), InvalidValue),
        (lambda case: case.text("x").delete(-1, 1), InvalidValue),
    ],
)
def test_bad_input_changes_nothing(ann, call, error):
    with pytest.raises(error):
        call(ann.case)
    assert not ann.unsent
    assert not any(contents(ann.case))


def test_a_write_that_the_host_refuses_changes_nothing(ann, bob):
    fill(ann.case)
    before = contents(ann.case)
    ann.refusal = Unavailable("closed")
    for call in (lambda: ann.case.set("entries", 2), lambda: ann.case.text("entries").insert(0, "x")):
        with pytest.raises(Unavailable):
            call()
    assert contents(ann.case) == before
    ann.refusal = None
    ann.case.set("entries", 3)
    sync(ann, bob)
    assert bob.case.get("entries") == 3


def test_a_merge_equals_its_updates_without_deleted_text(network, ann, bob):
    fill(ann.case)
    bob.case.text("t").append("keep secret")
    bob.case.text("t").replace(" secret", "")
    sync(ann, bob)
    merged = merge([merge(network.log[:3]), *network.log[3:]])
    later = network.join("later")
    for peer in (later, bob):
        peer.document.receive([merged])
        assert contents(peer.case) == contents(ann.case)
    assert b"secret" not in merged


def test_merges_of_parts_of_the_log_lose_nothing(network, ann, bob):
    fill(ann.case)
    fill(ann.case)
    ann.case.text("entries").delete(0)
    ann.push()
    for cut in range(len(network.log)):
        reader = network.join("reader")
        reader.document.receive([merge(network.log[:cut]), merge(network.log[cut:])])
        assert contents(reader.case) == contents(ann.case)


def test_handles_outlive_a_reset_and_start_a_new_history(network, ann, bob):
    fill(ann.case)
    fill(bob.case)
    sync(ann, bob)
    ann.document.reset()
    assert not any(contents(ann.case))
    fill(ann.case, "new")
    later = network.join("later")
    later.document.receive(ann.unsent)
    assert contents(later.case) == contents(ann.case)
    assert later.case.fields() == ["new"]


@pytest.mark.filterwarnings("error")
def test_threads_share_a_document_and_any_of_them_may_free_it(network, bob):
    ann = network.join("ann")

    def work(peer):
        for _ in range(50):
            with peer.case.edit():
                fill(peer.case)
            with peer.document.lock:
                sync(peer)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [ann] * 4))
        bob.pull()
        assert (bob.case.count("entries"), str(bob.case.text("entries"))) == (200, "é" * 200)
        alive = weakref.ref(ann.document)
        del ann
        pool.submit(gc.collect).result()
    assert alive() is None


def test_a_run_repeats_byte_for_byte_and_pycrdt_loads_on_first_use():
    program = """
import sys
from tests.documents.network import Network, merge, sync
assert "pycrdt" not in sys.modules
network = Network()
peers = [network.join(name) for name in "abcdef"]
for turn in range(3):
    for peer in peers:
        with peer.case.edit():
            peer.case.resolve("x", set("abcdef"))
            peer.case.add("tags", "vip")
            for name in "uvw":
                text = peer.case.text(name)
                text.delete(0, len(str(text)))
                text.append(peer.agent)
    sync(*peers)
print(b"".join(network.log).hex(), merge(network.log).hex())
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            env={**os.environ, "PYTHONHASHSEED": seed},
            cwd=Path(__file__).parents[2],
        )
        for seed in "12"
    }
    assert len(outputs) == 1
