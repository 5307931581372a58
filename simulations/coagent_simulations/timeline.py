"""A failure as one HTML page: a lane for each agent, the faults, and the violation. It runs no script."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from math import ceil, floor, log10
from pathlib import Path

from coagent_simulations.history import Event, Operation, Result, Violation

FOLDER = ".coagent/timelines"
MOST_EVENTS = 4000
ROWS_BEFORE, ROWS_AFTER = 30, 10
MOST_TRACKS = 6
TEXT_CHARACTERS = 300
LEGEND = {
    "life": "process alive",
    "ok": "call succeeded",
    "refused": "refused",
    "failed": "did not happen",
    "unknown": "outcome unknown",
    "change": "change or note",
    "mishap": "request lost, late or repeated",
    "pause": "paused",
    "cut": "cut off, down or full",
    "blow": "crash, clock jump",
}


def write(path: Path, result: Result, title: str, repeat: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_Page(result).render(title, repeat), encoding="utf-8", errors="backslashreplace")


def _agent(process: str) -> str:
    agent, dot, life = process.rpartition(".")
    return agent if dot and life.isdigit() else process


def _short(text: str) -> str:
    return escape(text if len(text) <= TEXT_CHARACTERS else f"{text[:TEXT_CHARACTERS]}…")


class _Page:
    def __init__(self, result: Result) -> None:
        self._result, self._all = result, result.history.events
        events = [event for event in self._all if event.kind != "state"]
        self._first = result.violations[0]
        moment = self._first.time
        focus = next(
            (n for n, e in enumerate(events) if moment is not None and e.time >= moment), len(events)
        )
        start = max(0, min(focus - MOST_EVENTS * 3 // 4, len(events) - MOST_EVENTS))
        self._events, self._focus = events[start : start + MOST_EVENTS], focus - start
        self._left_out = len(events) - len(self._events)
        self._start, self._end = self._events[0].time, self._events[-1].time + 1e-3

    def render(self, title: str, repeat: str) -> str:
        first, *others = self._result.violations
        legend = "".join(f'<span><i class="{kind}"></i>{text}</span>' for kind, text in LEGEND.items())
        near = range(max(0, self._focus - ROWS_BEFORE), min(len(self._events), self._focus + ROWS_AFTER))
        left_out = f" ({self._left_out:,} further from the violation are left out)" if self._left_out else ""
        rest = "".join(map(_violation, others[:50]))
        more = f"<details><summary>{len(others)} more violations</summary>{rest}</details>"
        return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{files(__package__).joinpath("timeline.css").read_text()}</style>
<h1>{escape(title)}</h1><p>Repeat it: <code>{escape(repeat)}</code></p>
{_violation(first)}{more if others else ""}
<h2>Timeline</h2><p class="legend">{legend}</p>
<div class="chart">{"".join(self._lanes())}<b></b><div class="axis">{"".join(self._ticks())}</div></div>
<p class="hint">Point at a mark to read it. Click it to go to its row.</p>
<h2>Around the violation</h2><table>{"".join(self._row(n, anchor=False) for n in near)}</table>
<h2>All events{left_out}</h2><table>{"".join(map(self._row, range(len(self._events))))}</table>
</html>"""

    def _place(self, start: float, end: float | None = None) -> str:
        def percent(time: float) -> float:
            return 100 * (min(max(time, self._start), self._end) - self._start) / (self._end - self._start)

        width = "" if end is None else f"width:{percent(end) - percent(start):.3f}%;"
        return f"left:{percent(start):.3f}%;{width}"

    def _ticks(self) -> Iterator[str]:
        rough = (self._end - self._start) / 12
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** floor(log10(rough))) >= rough)
        for number in range(ceil(self._start / step), floor(self._end / step) + 1):
            yield f'<span style="{self._place(number * step)}">{number * step:g} s</span>'

    def _lanes(self) -> Iterator[str]:
        marks: dict[str, list[str]] = defaultdict(list)
        for process, kind, name, start, end in self._spans():
            if end >= self._start and start <= self._end:
                tip = escape(f"{process}: {name}, {start:.2f} to {end:.2f} s")
                style, text = self._place(start, end), escape(name)
                marks[_agent(process)].append(
                    f'<i class="span {kind}" style="{style}" title="{tip}">{text}</i>'
                )
        calls = {(call.process, self._all[call.start].call): call for call in self._result.history.operations}
        tracks: dict[str, list[float]] = defaultdict(list)
        for number, event in enumerate(self._events):
            call = calls.get((event.process, event.call)) if event.kind == "call" else None
            if call:
                marks[_agent(event.process)].append(self._bar(number, call, tracks[_agent(event.process)]))
            elif look := _mark(event):
                style, tip = self._place(event.time), _short(" ".join(str(event).split()))
                marks[_agent(event.process)].append(
                    f'<a class="mark {look}" href="#e{number}" style="{style}" title="{tip}"></a>'
                )
        for agent in sorted(marks, key=lambda name: (name in ("setup", "audit"), name != "store", name)):
            line = ""
            if self._first.time is not None:
                own = "own" if agent == _agent(self._first.process or "") else ""
                line = f'<i class="moment {own}" style="{self._place(self._first.time)}"></i>'
            height, content = 46 + 7 * len(tracks[agent]), "".join(marks[agent]) + line
            yield f'<b>{escape(agent)}</b><div class="lane" style="height:{height}px">{content}</div>'

    def _spans(self) -> Iterator[tuple[str, str, str, float, float]]:
        lives: dict[str, float] = {}
        faults: dict[tuple[str, str], float] = {}
        for event in self._all:
            if event.kind == "note" and event.name == "started":
                lives[event.process] = event.time
            elif event.kind == "fault" and event.name != "crash":
                faults[event.process, event.name] = event.time
            elif event.kind == "note" and event.name == "over":
                name = event.data["fault"]
                kind = "pause" if "pause" in name else "cut"
                yield event.process, kind, name, faults.pop((event.process, name)), event.time
            elif event.name in ("crash", "exited") and event.process in lives and event.kind != "change":
                yield event.process, "life", event.process, lives.pop(event.process), event.time
        for process, start in lives.items():
            yield process, "life", process, start, self._end
        for (process, name), start in faults.items():
            if name not in _MARKS:
                yield process, "pause" if "pause" in name else "cut", name, start, self._end

    def _bar(self, number: int, call: Operation, tracks: list[float]) -> str:
        end = call.time if call.end_time is None else call.end_time
        free = [track for track, busy_until in enumerate(tracks) if busy_until < call.time]
        if not free and len(tracks) < MOST_TRACKS:
            tracks.append(0)
        track = free[0] if free else len(tracks) - 1
        tracks[track] = max(tracks[track], end + (self._end - self._start) / 400)
        tip = _short(f"{call.time:.3f} s {call.name} {call.arguments} → {call.outcome} {call.result or ''}")
        style = f"{self._place(call.time, end)}top:{44 + 7 * track}px"
        return f'<a class="bar {call.outcome}" href="#e{number}" style="{style}" title="{tip}"></a>'

    def _row(self, number: int, anchor: bool = True) -> str:
        event = self._events[number]
        blamed = " blamed" if (event.time, event.process) == (self._first.time, self._first.process) else ""
        cells = (f"{event.time:.3f}", event.process, event.kind, event.name, event.details())
        id = f' id="e{number}"' if anchor else ""
        content = "".join(f"<td>{_short(cell)}</td>" for cell in cells)
        return f'<tr{id} class="is-{event.kind}{blamed}">{content}</tr>'


_MARKS = {"crash": "blow", "clock jump": "blow"} | dict.fromkeys(
    ("lost request", "lost reply", "repeated append", "late request"), "mishap"
)


def _mark(event: Event) -> str | None:
    if event.kind == "fault":
        return _MARKS.get(event.name)
    is_milestone = event.kind == "note" and event.name in ("granted", "effect", "undo")
    return "change" if event.kind == "change" or is_milestone else None


def _violation(violation: Violation) -> str:
    when = "" if violation.time is None else escape(f"{violation.process}, at {violation.time:.3f} s")
    heading = f"<h2>Broken: {escape(violation.rule)} <small>{when}</small></h2>"
    return f'<div class="violation">{heading}<pre>{escape(violation.message)}</pre></div>'
