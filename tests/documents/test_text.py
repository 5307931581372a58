import contextvars
import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coagent.errors import InvalidValue, StaleRead
from tests.documents.network import Network, sync

TRACE = Path(__file__).parents[3] / "shared/data/editing/sveltecomponent.json.gz"


@pytest.mark.parametrize(("before", "after"), [("é1234", "é1X234"), ("🌴abcd", "🌴aXbcd")])
def test_positions_count_code_points(ann, bob, before, after):
    ann.case.text("t").append(before)
    ann.case.text("t").insert(2, "X")
    sync(ann, bob)
    assert str(ann.case.text("t")) == str(bob.case.text("t")) == after


def test_positions_are_refused_until_another_writers_change_is_read(ann, bob):
    text = ann.case.text("t")
    text.append("world")
    sync(ann, bob)
    bob.case.text("t").replace("world", "hello world")
    sync(ann, bob)
    text.append("!")
    text.replace("!", "?")
    assert (len(text), text.peek()) == (12, "hello world?")
    for stale in (text, ann.handle().text("t")):
        with pytest.raises(StaleRead):
            stale.delete(0, 5)
    text.delete(str(text).index("world"), 5)
    assert str(text) == "hello ?"


@pytest.mark.parametrize(
    ("old", "problem"), [("b", "does not occur"), ("aa", "more than"), ("", "more than")]
)
def test_replace_needs_exactly_one_occurrence(ann, old, problem):
    ann.case.text("t").append("aaa")
    with pytest.raises(InvalidValue, match=problem):
        ann.case.text("t").replace(old, "x")


def test_two_writers_may_quote_the_same_passage(ann, bob):
    ann.case.text("t").append("Pay 40 by Monday")
    sync(ann, bob)
    ann.case.text("t").replace("Pay 40 by Monday", "Pay 50 by Monday")
    bob.case.text("t").replace("40 by Monday", "40 by Friday")
    sync(ann, bob)
    assert str(ann.case.text("t")) == str(bob.case.text("t")) == "Pay 50 by Friday"


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("aé \n", min_size=1, max_size=6), st.text("aé \n", max_size=6))
def test_replace_gives_the_new_passage(old, new):
    text = Network().join("ann").case.text("t")
    text.append(old)
    text.replace(old, new)
    assert str(text) == new


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 3), st.integers(0, 2))))
def test_an_edit_and_others_changes_keep_every_character_and_its_order(changes):
    fresh = (chr(start + n) for n in range(1000) for start in (0x100, 0x4E00, 0x1F300))
    network = Network()
    ann, bob = network.join("ann"), network.join("bob")
    alive = set("abcdé")
    ann.case.text("t").append("abcdé")
    sync(ann, bob)

    def change(text, at, removed, added):
        content = str(text)
        at %= len(content) + 1
        gone, new = content[at : at + removed], "".join(next(fresh) for _ in range(added))
        text.delete(at, len(gone))
        text.insert(at, new)
        alive.difference_update(gone)
        alive.update(new)

    outside = contextvars.Context()
    with ann.case.edit():
        str(ann.case.text("t"))
        for writer, *splice in changes:
            if writer == 0:
                change(ann.case.text("t"), *splice)
            else:
                outside.run(change, (ann, bob)[writer - 1].handle().text("t"), *splice)
                sync(ann, bob)
        versions = [str(ann.case.text("t")), str(bob.case.text("t"))]
    sync(ann, bob)
    merged = str(ann.case.text("t"))
    assert merged == str(bob.case.text("t"))
    assert sorted(merged) == sorted(alive)
    for version in versions:
        assert [c for c in merged if c in version] == [c for c in version if c in alive]


@pytest.mark.skipif(not TRACE.exists(), reason="the sveltecomponent editing trace is absent")
def test_real_keystrokes_give_their_final_text_on_another_replica(ann, bob):
    trace = json.loads(gzip.decompress(TRACE.read_bytes()))
    text = ann.case.text("code")
    for transaction in trace["txns"]:
        with ann.case.edit():
            for position, deleted, inserted in transaction["patches"]:
                text.delete(position, deleted)
                text.insert(position, inserted)
    sync(ann, bob)
    assert str(bob.case.text("code")) == trace["endContent"]
