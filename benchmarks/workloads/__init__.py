"""Every row, by group. A peer's library is imported only in the processes that measure it."""

from dataclasses import replace

from benchmarks.rows import Beats, Row
from benchmarks.workloads import (
    adapters,
    cases,
    contention,
    context,
    graphs,
    growth,
    interfaces,
    scaling,
    steps,
    tasks,
)

PEERS = [*tasks.ROWS, *steps.ROWS, *cases.ROWS, *contention.ROWS, *graphs.ROWS]
ON_CLUSTER = ("drain-16", "add", "wake", "step", "steps-64", "hot-16", "lease")
ON_SLOW_DISK = {"drain-16": 0.4, "step": 0.1, "steps-64": 0.3, "hot-16": 1}  # and each one's scale


def on_cluster(row: Row) -> Row:
    return replace(row, name=f"cluster-{row.name}", stores=("cluster",), peers=(), goals=(), scale=0.5)


def on_slow_disk(row: Row) -> Row:
    ratios = tuple(replace(goal, factor=None) for goal in row.goals if isinstance(goal, Beats))
    return replace(row, name=f"slow-{row.name}", goals=ratios, scale=ON_SLOW_DISK[row.name])


GROUPS = {
    "peers": PEERS,
    "cluster": [on_cluster(row) for row in PEERS if row.name in ON_CLUSTER],
    "growth": growth.ROWS,
    "interfaces": interfaces.ROWS,
    "adapters": adapters.ROWS,
    "context": context.ROWS,
    "scaling": scaling.ROWS,
    "slow": [on_slow_disk(row) for row in PEERS if row.name in ON_SLOW_DISK],
}
ROWS = {row.name: row for rows in GROUPS.values() for row in rows}
