"""The `coagent-sim` command."""

import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table

from coagent_simulations import timeline
from coagent_simulations.chaos.setups import SETUPS
from coagent_simulations.chaos.storm import run_chaos
from coagent_simulations.compare import compare as compare_stores
from coagent_simulations.history import Result
from coagent_simulations.own_agents import seed_range
from coagent_simulations.seeds import run_seed
from coagent_transports.local import ServerError

LOSSES_SHOWN = 6
MOST_TIMELINES = 20

timelines_option = click.option(
    "--timelines",
    type=click.Path(file_okay=False, path_type=Path),
    default=timeline.FOLDER,
    show_default=True,
    help="Where a failure's HTML timeline goes.",
)


class Summary(NamedTuple):
    calls: int
    reached: Counter[str]
    failure: str | None
    trace: str


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Test coagent's guarantees under crashes, pauses and network faults."""


def _summarize(result: Result, title: str, command: str, page: Path, trace: bool = False) -> Summary:
    failure = None
    if result.violations:
        timeline.write(page, result, title, command)
        rule, message, *_ = result.violations[0]
        failure = f'{title} broke "{rule}": {message}\n  Repeat:   {command}\n  Timeline: {page}'
    lines = "".join(f"{event}\n" for event in result.history.events) if trace else ""
    return Summary(len(result.history.operations), result.reached(), failure, lines)


def _simulate(seed: int, trace: bool, timelines: Path) -> Summary:
    command, page = f"coagent-sim run --seed {seed}", timelines / f"seed-{seed}.html"
    return _summarize(run_seed(seed), f"Seed {seed}", command, page, trace)


def _summaries(seeds: range, jobs: int, trace: bool, timelines: Path) -> Iterator[Summary]:
    simulate = partial(_simulate, trace=trace, timelines=timelines)
    if jobs == 1:
        yield from map(simulate, seeds)
        return
    pool = ProcessPoolExecutor(jobs)
    try:
        yield from pool.map(simulate, seeds)
    finally:
        pool.shutdown(cancel_futures=True)


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _progress(console: Console, hidden: bool = False) -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=hidden or not console.is_terminal)


def _print_reached(console: Console, reached: Counter[str]) -> None:
    table = Table("Fault or rare branch", "Times", box=None, pad_edge=False)
    table.columns[1].justify = "right"
    for name, times in sorted(reached.items()):
        table.add_row(name, f"{times:,}")
    console.print(table)


@main.command()
@click.option("--seed", type=click.IntRange(0), help="The first seed.  [default: 0]")
@click.option("--seeds", type=click.IntRange(1), help="How many.  [default: 100, or 1 with --seed]")
@click.option("--jobs", type=click.IntRange(1, 256), default=1, show_default=True, help="Processes to use.")
@click.option("--trace", is_flag=True, help="Print every event. The summary goes to standard error.")
@timelines_option
def run(seed: int | None, seeds: int | None, jobs: int, trace: bool, timelines: Path) -> None:
    """Run seeds of the deterministic simulator."""
    console, numbers, started = _console(stderr=trace), seed_range(seed, seeds), time.monotonic()
    reached, calls, failed, done = Counter[str](), 0, [], 0
    with _progress(console, hidden=trace) as progress:
        bar = progress.add_task("Seeds", total=len(numbers))
        for number, summary in zip(numbers, _summaries(numbers, jobs, trace, timelines), strict=True):
            if trace:
                click.echo(f"seed {number}\n{summary.trace}", nl=False)
            reached, calls, done = reached + summary.reached, calls + summary.calls, done + 1
            progress.advance(bar)
            if summary.failure:
                failed.append(number)
                console.print(summary.failure, style="red")
            if len(failed) == MOST_TIMELINES:
                break
    _print_reached(console, reached)
    rate = done / (time.monotonic() - started)
    verdict = f"{len(failed)} failed: {', '.join(map(str, failed))}" if failed else "no violation"
    faults = sum(times for name, times in reached.items() if name.startswith("fault: "))
    console.print(
        f"\n{done:,} seeds, {calls:,} calls, {faults:,} faults, {rate:.1f} seeds a second: {verdict}."
    )
    sys.exit(bool(failed))


@main.command()
@click.option(
    "--setup", "setups", type=click.Choice(list(SETUPS)), multiple=True, help="Repeatable.  [default: all]"
)
@click.option(
    "--duration", type=click.IntRange(1), default=30, show_default=True, help="Seconds of faults on each."
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Picks the faults.")
@timelines_option
def chaos(setups: tuple[str, ...], duration: int, seed: int, timelines: Path) -> None:
    """Kill, stop and cut off real workers and servers, which it starts on this machine."""
    console, failed = _console(), False
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that it cleans up
    for setup in setups or SETUPS:
        with _progress(console) as progress:
            show = partial(_show_seconds, progress, progress.add_task(setup, total=duration))
            try:
                result = run_chaos(setup, duration, seed, show)
            except ServerError as error:
                raise click.ClickException(str(error)) from None
        command = f"coagent-sim chaos --setup {setup} --duration {duration} --seed {seed}"
        summary = _summarize(result, f"Chaos on {setup}", command, timelines / f"chaos-{setup}-{seed}.html")
        _print_reached(console, summary.reached)
        faults = len(result.history.find("fault"))
        console.print(f"\n{setup}: {duration} s, {summary.calls:,} calls, {faults} faults: ", end="")
        console.print(
            summary.failure or "no violation.", end="\n\n", style="red" if summary.failure else None
        )
        failed |= bool(summary.failure)
    sys.exit(failed)


def _show_seconds(progress: Progress, bar: TaskID, seconds: float) -> None:
    progress.update(bar, completed=seconds)


@main.command()
@click.option("--agents", type=click.IntRange(1, 20), default=4, show_default=True)
@click.option("--rounds", type=click.IntRange(1, 100), default=25, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def compare(agents: int, rounds: int, seed: int) -> None:
    """Show the writes that a last-write-wins store loses, beside coagent."""
    console, stores = _console(), compare_stores(agents, rounds, seed)
    console.print(f"{agents} agents each read, think and write, {rounds} times. Nothing crashes.\n")
    table = Table(
        "Store", "Notes lost", "Increments lost", "Verdicts overwritten unread", box=None, pad_edge=False
    )
    for store, lost in stores.items():
        counts = (len(lost.notes), lost.increments, len(lost.verdicts))
        table.add_row(store, *(f"{count} of {lost.written}" for count in counts))
    console.print(table, "")
    for store, lost in stores.items():
        for kind, labels in (("notes", lost.notes), ("verdicts", lost.verdicts)):
            if labels:
                more = ", …" if len(labels) > LOSSES_SHOWN else ""
                console.print(f"{store} lost the {kind} {', '.join(labels[:LOSSES_SHOWN])}{more}")
