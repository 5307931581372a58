"""The library is broken on purpose, and the simulator must name the rule that each breakage violates."""

from functools import partialmethod

import pytest

import coagent
from coagent.board import specs
from coagent.documents import facts
from coagent.machine import fold, records
from coagent.replica import snapshots, writer
from coagent.replica.outbox import Outbox
from coagent.replica.replica import Replica
from coagent.runs import effects
from coagent_simulations.seeds import run_seed
from coagent_simulations.workload import board, cases, leases, runs
from coagent_simulations.workload.actor import SERIALIZABLE

SEEDS = 200


def no_fencing(patch):
    decide = coagent.records.decide
    patch(coagent.records, "decide", lambda replica, command, fence: decide(replica, command, ()))


def no_dedupe(patch):
    apply_batch = fold._apply_batch

    def apply_again(current, batch, apply_calls):
        if (row := current.state.writers.get(batch.writer)) and row.number == batch.number:
            row.number -= 1
        apply_batch(current, batch, apply_calls)

    patch(fold, "_apply_batch", apply_again)


def last_write_wins_facts(patch):
    patch(facts.Facts, "_seen_heads", lambda _, layers, field: [e.id for e in facts._heads(layers, field)])


def stale_reads(patch):
    patch(coagent.Records, "get", partialmethod(coagent.Records.get, fresh=False))


def no_version_check(patch):
    patch(records, "check_version", lambda *_: None)


def timeouts_that_promise_too_much(patch):
    patch(writer, "Indeterminate", coagent.Unavailable)


def edits_are_dropped_while_cut_off(patch):
    merge = Replica.merge
    patch(Replica, "merge", lambda replica, *edit: None if replica.writer.trouble else merge(replica, *edit))


def no_outbox(patch):
    patch(Outbox, "adopt", lambda *_: [])


def ignored_dependencies(patch):
    check = specs._check
    patch(specs, "_check", lambda option, value: () if option == "after" else check(option, value))


def snapshots_that_drop_a_field(patch):
    load = snapshots.load

    async def load_without_authors(*arguments):
        state = await load(*arguments)
        for row in state.records.values():
            row.author = ""
        return state

    patch(snapshots, "load", load_without_authors)


def every_effect_is_repeated(patch):
    effect = coagent.Run.effect
    patch(coagent.Run, "effect", lambda *args, **options: effect(*args, **options | {"safe_to_repeat": True}))


def undos_are_only_recorded(patch):
    async def undo(*_):
        pass

    patch(effects, "_undo", undo)


def claims_never_lapse(patch):
    patch(coagent.contention, "challenge", lambda *_: None)


def expiries_outlive_their_values(patch):
    put = coagent.records.Put
    patch(coagent.records, "Put", lambda *fields: put(*fields, keep_ttl=True))


def deletes_delete_nothing(patch):
    patch(records, "remove", lambda *_: None)


BREAKAGES = [
    (expiries_outlive_their_values, ["records.lapse"], SERIALIZABLE),
    (deletes_delete_nothing, ["records.update", "records.erase"], SERIALIZABLE),
    (no_fencing, ["leases.hold"], leases.FENCING),
    (no_dedupe, ["records.spend"], SERIALIZABLE),
    (last_write_wins_facts, ["cases.revise"], cases.NOT_OVERWRITTEN),
    (stale_reads, ["records.replace"], SERIALIZABLE),
    (no_version_check, ["records.replace"], SERIALIZABLE),
    (timeouts_that_promise_too_much, ["threads.append"], SERIALIZABLE),
    (edits_are_dropped_while_cut_off, ["cases.edit", "cases.flush"], cases.NOTHING_LOST),
    (no_outbox, ["cases.edit"], cases.NOTHING_LOST),
    (ignored_dependencies, ["board.plan"], board.ONCE),
    (snapshots_that_drop_a_field, ["records.spend"], "replicas are identical"),
    (every_effect_is_repeated, ["runs.drive"], runs.AT_MOST_ONCE),
    (undos_are_only_recorded, ["runs.drive"], runs.UNDONE),
    (claims_never_lapse, ["board.plan"], "all work finishes"),
]


@pytest.mark.parametrize(
    ("breakage", "actions", "rule"), BREAKAGES, ids=[row[0].__name__ for row in BREAKAGES]
)
def test_the_simulator_catches(breakage, actions, rule, monkeypatch):
    def breaks_rule(seed):
        return any(violation.rule == rule for violation in run_seed(seed, actions).violations)

    with monkeypatch.context() as broken:
        breakage(broken.setattr)
        seed = next(filter(breaks_rule, range(SEEDS)), None)
    assert seed is not None, f"none of {SEEDS} seeds noticed"
    assert run_seed(seed, actions).violations == []
