import asyncio
import contextvars

import pytest

from coagent import limits
from coagent.errors import LimitExceeded, StaleRead
from tests.documents.network import sync
from tests.documents.test_case import contents, fill


def test_an_edit_is_one_update_and_reads_its_own_writes(ann, bob):
    fill(ann.case, "x")
    sync(ann, bob)
    with ann.case.edit():
        fill(ann.case, "x")
        fill(ann.case, "y")
        ann.case.discard("x", 1)
        ann.case.text("x").insert(1, "-")
        inside = contents(ann.case)
        assert ann.unsent == []
    assert len(ann.unsent) == 1
    sync(ann, bob)
    assert inside == contents(bob.case)
    assert inside[1:] == (["x", "x", "y"], {"y": {1}}, {"x": 2, "y": 1}, {"x": "é-é", "y": "é"})


def test_an_exception_undoes_the_edit_and_leaves_the_handle_as_it_was(ann):
    ann.case.set("x", 1)
    ann.case.text("x").append("a")
    with pytest.raises(KeyError), ann.case.edit():
        fill(ann.case, "x")
        raise KeyError
    assert len(ann.unsent) == 2
    ann.case.set("x", 2)
    ann.case.text("x").insert(1, "b")
    assert contents(ann.case) == ({"x": 2}, [], {}, {}, {"x": "ab"})


def test_an_inner_edit_that_fails_undoes_only_itself(ann):
    with ann.case.edit():
        ann.case.set("x", 1)
        ann.case.text("x").append("a")
        with pytest.raises(KeyError), ann.case.edit():
            fill(ann.case, "x")
            fill(ann.case, "y")
            raise KeyError
        ann.case.set("x", 2)
        ann.case.text("x").insert(1, "b")
    assert contents(ann.case) == ({"x": 2}, [], {}, {}, {"x": "ab"})


def test_an_edit_past_the_limit_is_refused_whole(ann):
    with pytest.raises(LimitExceeded), ann.case.edit():
        for field in "abc":
            ann.case.set(field, bytes(limits.EDIT_BYTES // 3))
    assert (ann.unsent, ann.case.fields()) == ([], [])


async def test_child_tasks_and_threads_neither_see_nor_join_an_edit(ann):
    def write(text):
        assert ann.case.get("staged") is None
        ann.case.note(text)

    async def child(text):
        write(text)

    with pytest.raises(KeyError), ann.case.edit():
        ann.case.set("staged", 1)
        await asyncio.create_task(child("task"))
        await asyncio.to_thread(write, "thread")
        late, context = asyncio.create_task(child("late")), contextvars.copy_context()
        raise KeyError
    await late
    context.run(write, "copied")
    assert [note.text for note in ann.case.notes()] == ["task", "thread", "late", "copied"]


def test_what_arrives_during_an_edit_survives_it(ann, bob):
    text = ann.case.text("t")
    text.append("one 🌴 three")
    sync(ann, bob)
    with ann.case.edit():
        ann.case.set("owed", 40)
        ann.case.increment("n", key="k")
        ann.case.note("ann", key="k")
        text.replace("🌴", "two")
        bob.case.set("owed", 50)
        bob.case.increment("n", key="k")
        bob.case.note("bob", key="k")
        bob.case.text("t").replace("one", "zéro, one")
        sync(ann, bob)
        text.insert(7, ",")
        assert (ann.case.count("n"), len(ann.case.notes())) == (1, 1)
    with pytest.raises(StaleRead):
        text.insert(0, "x")
    sync(ann, bob)
    assert contents(bob.case) == ({}, ["bob"], {}, {"n": 1}, {"t": "zéro, one two, three"})
    assert len(bob.case.values("owed")) == 2


def test_an_edit_across_a_reset_keeps_only_its_own_text(ann):
    ann.case.text("t").append("old text")
    with ann.case.edit():
        ann.case.text("t").replace("text", "new")
        ann.document.reset()
    assert str(ann.case.text("t")) == "new"
