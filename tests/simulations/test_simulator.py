import asyncio
import os
import subprocess
import sys
import time
from collections import Counter

import pytest
from click.testing import CliRunner

from coagent.machine import records
from coagent_simulations.cli import main
from coagent_simulations.compare import compare
from coagent_simulations.seeds import run_seed
from coagent_simulations.virtual.faults import COMPACTION_STEPS, MISHAPS
from coagent_simulations.virtual.store import Store
from coagent_simulations.virtual.transport import Route, SimulatedTransport
from coagent_transports.conformance import TransportConformance

BATCH = 50


class TestSimulatedTransportWithoutFaults(TransportConformance):
    @pytest.fixture
    def store(self):
        stores = {}

        async def open_workspace(name):
            store = stores.setdefault(name, Store(f"history{len(stores)}", time.time))
            return SimulatedTransport(store, Route(asyncio.get_running_loop()))

        return open_workspace


def first_seeds_reach(wanted, at_least, *actions):
    reached = Counter()
    for seed in range(300):
        result = run_seed(seed, *actions)
        assert result.violations == [], f"seed {seed}"
        reached += result.reached()
        missing = {name for name in wanted if not any(found.endswith(name) for found in reached)}
        if seed + 1 >= at_least and not missing:
            break
    assert missing == set()


@pytest.mark.timeout(300)
def test_a_fixed_batch_keeps_every_rule_and_reaches_the_faults_and_rare_branches():
    faults = (*MISHAPS, "crash", "pause", "partition", "outage", "clock jump", "full store")
    branches = [
        "batch in parts",
        "effect with an unknown outcome",
        "forgotten writer returns",
        "live holder challenged",
        "outbox adopted",
        "outcome: Indeterminate",
        "outcome: Unavailable",
        "repeated batch ignored",
        "replica overtaken by a trim",
    ]
    first_seeds_reach([*(f"fault: {name}" for name in faults), *branches], BATCH)


def test_a_crash_at_any_step_of_compaction_loses_nothing():
    steps = [f": {step}" for marks in COMPACTION_STEPS.values() for step in marks.values()]
    first_seeds_reach(steps, 1, ["cases.edit", "workload.compact"])


def test_a_trace_is_the_same_bytes_in_any_process_whatever_ran_before():
    def trace(hash_seed, *options):
        command = [sys.executable, "-m", "coagent_simulations", "run", "--trace", *options]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    longer, shorter = trace("1", "--seeds=5"), trace("2", "--seed=1", "--seeds=4", "--jobs=2")
    assert shorter.count(b"\n") > 1000 and b" fault " in shorter
    assert longer[longer.index(b"seed 1\n") :] == shorter


def test_a_failure_prints_the_command_that_repeats_it_and_writes_a_timeline(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, "run --seed 3").exit_code == 0
    monkeypatch.setattr(records, "check_version", lambda *_: None)
    failed = next(r for s in range(50) if (r := CliRunner().invoke(main, f"run --seed {s}")).exit_code)
    lines = dict(line.strip().split(":", 1) for line in failed.output.splitlines() if line.startswith("  "))
    again = CliRunner().invoke(main, lines["Repeat"].strip().removeprefix("coagent-sim"))
    assert again.exit_code == failed.exit_code == 1
    assert again.output.splitlines()[0] == failed.output.splitlines()[0]
    assert "Broken: decided operations" in (tmp_path / lines["Timeline"].strip()).read_text()


def test_a_last_write_wins_store_loses_writes_that_coagent_keeps():
    plain, ours = compare(agents=3, rounds=10, seed=0).values()
    assert plain.notes and plain.increments and plain.verdicts
    assert (ours.written, ours.notes, ours.increments, ours.verdicts) == (30, [], 0, [])
    assert "0 of 4" in CliRunner().invoke(main, "compare --agents 2 --rounds 2").output


def test_one_agent_alone_loses_nothing_in_either_store():
    assert not any(lost.notes or lost.increments or lost.verdicts for lost in compare(1, 5, 0).values())
