"""Draws each workload's ratio to its best peer, for the README."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.report import Results, number
from benchmarks.rows import STORES, Row

COLOURS = {"sqlite": "#0072b2", "nats": "#e69f00"}
BAR = 0.36


def draw(rows: Sequence[Row], results: Results, path: Path) -> None:
    rows = [row for row in rows if row.name in results]
    figure = Figure(figsize=(9, 1.3 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = []
    for line, row in enumerate(rows):
        verdicts = row.judge(results[row.name].samples)
        main = [next(verdict for verdict in verdicts if verdict.store == store) for store in COLOURS]
        labels.append(f"{row.title}\nagainst {' / '.join(dict.fromkeys(verdict.peer for verdict in main))}")
        for verdict, y in zip(main, (line - BAR / 2, line + BAR / 2), strict=True):
            ratio, factor = median(verdict.ratios), verdict.factor or 1
            axes.barh(y, ratio - 1, BAR, left=1, color=COLOURS[verdict.store], label=STORES[verdict.store])
            axes.hlines(
                y, min(verdict.ratios), max(verdict.ratios), color="black", lw=0.8, label="min to max"
            )
            if verdict.factor:
                axes.vlines(factor, y - BAR / 2, y + BAR / 2, color="#c00000", label="goal")
            misses = [other for other in verdicts if other.store == verdict.store and other.met is False]
            remark = "" if not misses else ", misses another goal" if verdict.met else ", missed"
            caption = f"  {number(ratio)}x{remark}"
            axes.text(max(factor, *verdict.ratios), y, caption, va="center", fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.minorticks_off()
    axes.set_xlim(right=axes.get_xlim()[1] * 1.8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the peer (median, log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    legend = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(legend.values(), legend.keys(), loc="outside upper right", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "coagent"}):
        figure.savefig(path, metadata={"Date": None})
