"""Results as text for the terminal, and as the tables of docs/benchmarks.md."""

import os
import platform
import re
import sqlite3
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.programs import ROOT
from benchmarks.rows import STORES, Row, Sample, Verdict, series

PAGE = ROOT / "docs/benchmarks.md"
PUBLISHED = ROOT / "benchmarks/published.json"  # what the page shows, so that a partial run keeps the rest


class Result(msgspec.Struct):
    samples: dict[str, list[Sample]]
    machine: str
    sync_ms: float


Results = dict[str, Result]


def load(path: Path) -> Results:
    return msgspec.json.decode(path.read_bytes(), type=Results) if path.exists() else {}


def save(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n")


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}",
        f"{memory:.0f} GiB",
        platform.freedesktop_os_release()["PRETTY_NAME"],
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
    ]
    if server := os.environ.get("COAGENT_NATS_SERVER"):
        parts.append(subprocess.check_output([server, "--version"], text=True).strip().replace(": v", " "))
    return ", ".join(parts)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float], unit: str = "") -> str:
    middle = number(median(values)) + unit
    return f"{middle} ({number(min(values))}-{number(max(values))})" if len(values) > 1 else middle


def outcome(verdict: Verdict) -> str:
    ratio = f"{spread(verdict.ratios, 'x')} against {verdict.peer}" if verdict.ratios else ""
    goal = "" if verdict.met is None else f"goal {verdict.goal} {'met' if verdict.met else 'MISSED'}"
    return f"{STORES[verdict.store]}: {'; '.join(filter(None, (ratio, goal)))}"


def figures(row: Row, result: Result) -> Iterator[tuple[str, dict[str, str], list[str]]]:
    """Each figure's label, its value on each side that has it, and the verdicts on it."""
    verdicts = row.judge(result.samples)
    for label in dict.fromkeys(label for samples in result.samples.values() for label in samples[0]):
        sides = {
            side: spread(series(samples, label))
            for side, samples in result.samples.items()
            if label in samples[0]
        }
        yield label, sides, [outcome(verdict) for verdict in verdicts if verdict.figure == label]


def as_text(row: Row, result: Result) -> str:
    lines = []
    for label, sides, outcomes in figures(row, result):
        lines.append(f"  {label}")
        lines += [f"    {STORES.get(side, side):<34}{value}" for side, value in sides.items()]
        lines += [f"    => {outcome}" for outcome in outcomes]
    return "\n".join(lines)


def as_table(rows: Sequence[Row], results: Results) -> str:
    rows = [row for row in rows if row.name in results]
    if not rows:
        return "Not measured yet."
    stores = [store for store in STORES if any(store in row.stores for row in rows)]
    lines = []
    for row in rows:
        title = f"{row.title} (`{row.name}`)"
        for label, sides, outcomes in figures(row, results[row.name]):
            peers = "<br>".join(f"{side}: {value}" for side, value in sides.items() if side not in STORES)
            verdicts = "<br>".join(outcomes).replace("MISSED", "**missed**")
            lines.append([title, label, *(sides.get(store, "") for store in stores), peers, verdicts])
            title = ""
    header = ["Workload", "Figure", *(STORES[store] for store in stores), "Peers", "Verdict"]
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    head, *body = zip(*columns, strict=True)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *body))


def as_machines(results: Results) -> str:
    machines: dict[str, list[float]] = {}
    for result in results.values():
        machines.setdefault(result.machine, []).append(result.sync_ms)
    return "\n".join(
        f"- {machine}. A sync to its disk takes {number(median(syncs))} ms."
        for machine, syncs in machines.items()
    )


def fill(page: str, sections: dict[str, str]) -> str:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`."""
    for name, content in sections.items():
        before, opening, rest = page.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"the page has no markers for {name!r}")
        page = f"{before}{opening}\n{content}\n{closing}{after}"
    return page
