"""python -m benchmarks [group-or-row ...]"""

import argparse
import os
import pstats
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import disk, processes, programs, report
from benchmarks.report import Result, Results
from benchmarks.rows import STORES, Peer, Row, Sample, WrongResult, check
from benchmarks.servers import Servers
from benchmarks.workloads import GROUPS, ROWS
from coagent_transports.local import ServerError

RESULTS = programs.ROOT / ".benchmarks"
FAILURES = (processes.JobFailed, WrongResult, programs.MissingProgram, ServerError)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="\n".join(f"{group}: {' '.join(row.name for row in rows)}" for group, rows in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="group-or-row", help="all, if none is given")
    add("--stores", nargs="+", choices=STORES, default=list(STORES))
    add("--no-peers", action="store_true")
    add("--rounds", type=int, default=3)
    add("--scale", type=float, default=1, help="multiplies the size of each workload")
    add("--profile", action="store_true", help="profile coagent's processes, which slows them")
    add("--write", action="store_true", help="update these rows in docs/benchmarks.md, and the chart")
    add("--directory", type=Path, default=Path("/var/tmp"), help="on the disk to measure (/var/tmp)")
    add("--output", type=Path, default=RESULTS / f"{time.strftime('%Y%m%d-%H%M%S')}.json")
    add("--slowed", action="store_true", help=argparse.SUPPRESS)  # this process is on the simulated disk
    options = parser.parse_args()
    if unknown := set(options.names) - GROUPS.keys() - ROWS.keys():
        parser.error(f"there is no group or row {min(unknown)!r}; --help lists them")
    if options.rounds < 1 or not options.scale > 0:
        parser.error("--rounds and --scale must be above 0")
    is_partial = options.no_peers or options.scale != 1 or set(options.stores) != set(STORES)
    if options.write and (is_partial or options.profile or options.rounds < 3):
        parser.error("--write needs full size, all stores, the peers, three rounds or more, and no profile")
    return options


def measure(row: Row, servers: Servers, options: argparse.Namespace) -> dict[str, list[Sample]]:
    sides = [Peer(store, store, row.ours) for store in row.stores if store in options.stores]
    sides += [] if options.no_peers else row.peers
    samples: dict[str, list[Sample]] = {side.name: [] for side in sides}
    for turn in range(1 if row.once else options.rounds):
        first = turn % len(sides)  # no side is always first, or always follows the same one
        for side in sides[first:] + sides[:first]:
            with (
                servers.trial(side.store, options.scale * row.scale, options.rounds) as trial,
                tempfile.TemporaryDirectory() as profiles,
            ):
                processes.profiles = Path(profiles) if options.profile and side.name in STORES else None
                try:
                    taken = side.measure(trial)
                except FAILURES as error:
                    raise type(error)(f"{side.name}: {error}") from None
                if turn == 0:
                    show_profile(Path(profiles), RESULTS / f"{row.name}-{side.name}.prof")
            samples[side.name] += taken if isinstance(taken, list) else [taken]
    return samples


def show_profile(directory: Path, path: Path) -> None:
    if parts := [str(part) for part in directory.iterdir()]:
        path.parent.mkdir(exist_ok=True)
        pstats.Stats(*parts).dump_stats(path)
        pstats.Stats(str(path)).strip_dirs().sort_stats("tottime").print_stats(30)


def run(rows: list[Row], directory: Path, options: argparse.Namespace) -> Results:
    """A row that fails is reported and left out."""
    results: Results = {}
    machine, sync_ms = report.describe_machine(), disk.sync_ms(directory)
    check(not options.slowed or sync_ms >= disk.DELAY_MS, "the simulated disk delays each sync")
    print(f"{machine}; a sync takes {report.number(sync_ms)} ms{' (simulated)' * options.slowed}")
    with ExitStack() as stack:
        servers = Servers(directory, stack)
        for row in rows:
            print(f"\n{row.name}: {row.title}", flush=True)
            start = time.monotonic()
            try:
                results[row.name] = Result(measure(row, servers, options), machine, sync_ms)
            except FAILURES as error:
                print(f"  FAILED: {error}", flush=True)
                continue
            print(report.as_text(row, results[row.name]))
            print(f"  took {time.monotonic() - start:.0f} s", flush=True)
            report.save(results, options.output)
    return results


def run_slowed(rows: list[Row], directory: Path, options: argparse.Namespace) -> Results:
    """Run this command again, with its servers, on the simulated disk."""
    output = directory / "slow.json"
    command = [sys.executable, "-m", "benchmarks", *(row.name for row in rows), "--slowed"]
    command += [f"--output={output}", f"--directory={options.directory}", "--stores", *options.stores]
    command += [f"--rounds={options.rounds}", f"--scale={options.scale}"]
    command += ["--no-peers"] * options.no_peers + ["--profile"] * options.profile
    print(flush=True)
    try:
        subprocess.run(disk.slowed(command), cwd=programs.ROOT, env=programs.environment())
    except programs.MissingProgram as error:
        print(f"FAILED: {error}")
    results = report.load(output)
    for result in results.values():
        result.sync_ms = disk.sync_ms(directory)  # the page describes the real disk
    return results


def publish(results: Results) -> None:
    from benchmarks import chart

    merged = report.load(report.PUBLISHED) | results
    merged = {name: merged[name] for name in ROWS if name in merged}
    report.save(merged, report.PUBLISHED)
    sections = {group: report.as_table(rows, merged) for group, rows in GROUPS.items()}
    sections["machine"] = report.as_machines(merged)
    report.PAGE.write_text(report.fill(report.PAGE.read_text(), sections))
    if any(row.name in merged for row in GROUPS["peers"]):
        chart.draw(GROUPS["peers"], merged, report.PAGE.with_suffix(".svg"))


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    named = [row for name in options.names or GROUPS for row in GROUPS.get(name) or [ROWS[name]]]
    rows = [row for row in dict.fromkeys(named) if set(row.stores) & set(options.stores)]
    slow = [] if options.slowed else [row for row in rows if row in GROUPS["slow"]]
    if set(options.stores) != {"sqlite"}:
        programs.name_nats_server()
    with tempfile.TemporaryDirectory(prefix="coagent-bench-", dir=options.directory.absolute()) as directory:
        os.environ["COAGENT_OUTBOX"] = f"{directory}/outbox"
        results = run([row for row in rows if row not in slow], Path(directory), options)
        results |= run_slowed(slow, Path(directory), options) if slow else {}
    failed = [row.name for row in rows if row.name not in results]
    if not options.slowed:
        report.save(results, options.output)
        verdicts = [
            (name, verdict) for name in results for verdict in ROWS[name].judge(results[name].samples)
        ]
        print(f"\nSaved in {options.output}. Goals met: {sum(bool(verdict.met) for _, verdict in verdicts)}")
        for name, verdict in verdicts:
            if verdict.met is False:
                print(f"{name}, {verdict.figure}, {report.outcome(verdict)}")
        for name in failed:
            print(f"{name} FAILED")
    if options.write:
        publish(results)
    return bool(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except programs.MissingProgram as error:
        sys.exit(str(error))
