"""The benchmarks run, and judge and publish their figures truly. No test here looks at a real timing."""

import json
import subprocess
import sys

import pytest

from benchmarks import report
from benchmarks.programs import ROOT
from benchmarks.rows import AtMost, Beats, Row
from benchmarks.workloads import GROUPS


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def rounds(figure, **sides):
    return {side: [{figure: value} for value in values] for side, values in sides.items()}


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
@pytest.mark.parametrize(
    ("store", "rows"),
    [("sqlite", ["drain-16", "step", "edits", "many-records"]), ("nats", ["wake", "lease"])],
)
def test_workloads_pass_their_own_checks_and_leave_nothing_behind(store, rows, tmp_path, nats_binary):
    output = tmp_path / "results.json"
    options = ["--no-peers", "--rounds=1", "--scale=0.002", f"--output={output}", f"--directory={tmp_path}"]
    done = bench(*rows, *options, "--stores", store)
    assert done.returncode == 0, done.stdout + done.stderr
    sides = {name: list(result["samples"]) for name, result in json.loads(output.read_text()).items()}
    assert sides == {row: [store] for row in rows}
    assert list(tmp_path.iterdir()) == [output]


def test_a_shrunken_run_is_not_published():
    done = bench("add", "--write", "--scale=0.1")
    assert done.returncode == 2 and "--write needs full size" in done.stderr


def test_ratios_are_taken_round_by_round_against_the_best_peer():
    samples = rounds("tasks/s", nats=[30, 10, 40], slow=[1, 1, 1], quick=[10, 10, 25])
    verdict = Beats(2, ("slow", "quick")).judge("nats", samples)
    assert (verdict.peer, verdict.ratios, verdict.met) == ("quick", [3, 1, 1.6], False)


def test_less_time_is_better_and_overheads_are_net_of_each_sides_floor():
    samples = rounds("ms", nats=[5], peer=[7], our_floor=[4], their_floor=[3])
    assert Beats(2, ("peer",)).judge("nats", samples).ratios == [1.4]
    assert Beats(2, ("peer",), floors=("our_floor", "their_floor")).judge("nats", samples).ratios == [4]


def test_a_table_marks_a_miss():
    row = Row("idle", "Idle", ours=None, goals=(AtMost(1),))
    result = report.Result(rounds("%", sqlite=[0.5, 0.25, 3], nats=[2]), "a machine", 1)
    assert report.as_table([row], {"idle": result}).splitlines()[2] == (
        "| Idle (`idle`) | % | 0.5 (0.25-3) | 2 "
        "| SQLite: goal at most 1 met<br>NATS: goal at most 1 **missed** |"
    )


def test_the_page_shows_the_published_results():
    published, page = report.load(report.PUBLISHED), report.PAGE.read_text()
    tables = {group: report.as_table(rows, published) for group, rows in GROUPS.items()}
    assert report.fill(page, tables) == page
