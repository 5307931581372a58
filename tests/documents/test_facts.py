from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from coagent.documents import InitialFact
from coagent.errors import Conflicted, InvalidValue
from tests.documents.network import sync


def held(peer, field="owed"):
    return sorted(fact.value for fact in peer.case.peek(field))


def disagree(ann, bob):
    ann.case.set("owed", 40)
    bob.case.set("owed", 50)
    sync(ann, bob)


@pytest.mark.parametrize("new_handle", [False, True])
def test_a_value_that_arrived_after_the_read_survives_as_a_conflict(ann, bob, new_handle):
    ann.case.set("owed", 10)
    sync(ann, bob)
    assert ann.case.get("owed") == bob.case.get("owed") == 10
    bob.case.set("owed", 20)
    sync(ann, bob)
    (ann.handle() if new_handle else ann.case).set("owed", 30)
    sync(ann, bob)
    assert held(ann) == held(bob) == [20, 30]


def test_a_conflict_carries_its_values_and_the_next_write_settles_it(ann, bob):
    disagree(ann, bob)
    with pytest.raises(Conflicted) as raised:
        ann.case.get("owed")
    assert {(fact.author, fact.value) for fact in raised.value.values} == {("ann", 40), ("bob", 50)}
    ann.case.set("owed", 45)
    sync(ann, bob)
    assert bob.case.get("owed") == 45


def test_resolve_replaces_what_was_not_read(ann, bob):
    disagree(ann, bob)
    ann.handle().resolve("owed", 45)
    assert held(ann) == [45]


def test_equal_values_are_no_conflict_and_are_replaced_together(ann, bob):
    ann.case.set("owed", {"a": 1, "b": 2})
    bob.case.set("owed", {"b": 2, "a": 1})
    sync(ann, bob)
    assert ann.case.get("owed") == {"a": 1, "b": 2}
    assert ann.case.conflicts() == {}
    ann.case.set("owed", 0)
    assert held(ann) == [0]


def test_a_frozen_or_reversed_clock_makes_no_conflict(network, ann, bob):
    for turn in range(1000):
        writer = (ann, bob)[turn % 2]
        assert writer.case.get("n", -1) == turn - 1
        writer.case.set("n", turn)
        network.wall -= turn > 500
        sync(ann, bob)
    assert [fact.value for fact in ann.case.history("n")] == list(range(1000))


def test_replaces_names_values_read_elsewhere_even_before_they_arrive(ann, bob):
    old = bob.case.set("owed", 40)
    ann.case.set("owed", 50, replaces=[old.id])
    sync(ann, bob)
    assert held(ann) == held(bob) == [50]


def test_facts_leaves_conflicted_fields_out_and_unread(ann, bob):
    bob.case.set("name", "Kim")
    disagree(ann, bob)
    case = ann.handle()
    assert case.fields() == ["name", "owed"]
    assert case.facts() == {"name": "Kim"}
    case.set("name", "Kimberly")
    case.set("owed", 60)
    assert {field: len(facts) for field, facts in case.conflicts().items()} == {"owed": 3}


def test_only_the_peeked_facts_that_are_marked_count_as_read(ann, bob):
    disagree(ann, bob)
    case = ann.handle()
    case.mark_read(fact for fact in case.peek("owed") if fact.value == 40)
    case.set("owed", 60)
    assert held(ann) == [50, 60]


def test_unset_removes_what_was_read_and_shows_in_history(ann, bob):
    disagree(ann, bob)
    ann.case.unset("owed")
    assert held(ann) == [50]
    assert [(fact.author, fact.removed) for fact in ann.case.history("owed")][-1] == ("ann", True)


def test_a_fact_expires_on_log_time(network, ann, bob):
    fact = ann.case.set("quote", 9, ttl=60, source="feed")
    sync(ann, bob)
    assert fact.time == datetime.fromtimestamp(network.wall, UTC)
    assert fact.expires == fact.time + timedelta(seconds=60)
    network.wall += 1000
    assert (bob.case.peek("quote"), bob.case.expired()) == ([fact], {})
    network.time = 60
    assert (bob.case.get("quote", "gone"), bob.case.fields()) == ("gone", [])
    assert bob.case.expired() == {"quote": [fact]}
    later = bob.handle().set("quote", 10, ttl=1)
    network.time = 61
    assert bob.case.expired() == {"quote": [later]}
    assert bob.case.history("quote") == [fact, later]


@dataclass
class Refund:
    amounts: list[int]


def test_reads_are_typed_copies_and_a_failed_one_has_seen_nothing(ann):
    ann.handle().set("refund", Refund([1]))
    ann.handle().get("refund")["amounts"].append(2)
    assert ann.handle().get("refund", type=Refund) == Refund([1])
    with pytest.raises(InvalidValue):
        ann.case.get("refund", type=int)
    ann.case.set("refund", 3)
    assert len(ann.case.values("refund")) == 2


def test_initial_facts_need_no_update_and_are_replaced_like_any_other(network):
    ann, bob = (network.join(name, {"title": InitialFact("Check", "lead", 5.0)}) for name in ("ann", "bob"))
    assert ann.case.get("title") == "Check"
    assert ann.unsent == []
    ann.case.set("title", "Check twice")
    sync(ann, bob)
    assert bob.case.get("title") == "Check twice"
    assert [fact.author for fact in bob.case.history("title")] == ["lead", "ann"]
