"""Printing. Agents wrote most of what is shown, so none of it may reach the terminal as a control code."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import click

from coagent.cli import settings
from coagent.plain import clip, dumps, plain

# Controls, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"ready": "cyan", "claimed": "yellow", "done": "green", "failed": "red", "ok": "green"}
_COLOURS |= {"warning": "yellow", "conflict": "red"}
_SHRINKABLE = ("title", "detail", "value", "text", "question", "result")
WIDEST_COLUMN = 120


class Output:
    """A command's result: `data` for --json, and for people `lines`, which are only made if needed."""

    def __init__(
        self, data: object, lines: str | Callable[[], Iterable[str]], *, failure: str | None = None
    ) -> None:
        self._data, self._lines, self.failure = data, lines, failure

    def print(self) -> None:
        if settings.get("json"):
            print_json(self._data)
        else:
            click.echo("\n".join([safe(self._lines)] if isinstance(self._lines, str) else self._lines()))


def print_json(data: object) -> None:
    click.echo(json.dumps(plain(data)))


def warn(message: str) -> None:
    click.echo(safe(message), err=True)


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def words(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            return relative(value)
        case list() | tuple():
            return ", ".join(map(words, value))
    return str(value)


def relative(time: datetime) -> str:
    seconds = (time - datetime.now(UTC)).total_seconds()
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if abs(seconds) >= 2 * size), ("s", 1))
    amount = round(abs(seconds) / size)
    return "now" if not amount else f"in {amount} {unit}" if seconds > 0 else f"{amount} {unit} ago"


def literal(value: object) -> str | None:
    """A user's value. Quotes tell the text "40" from the number."""
    return None if value is None else dumps(value)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def heading(text: str) -> Iterator[str]:
    yield ""
    yield click.style(safe(text), bold=True)


def details(entries: Mapping[str, object]) -> Iterator[str]:
    """Labelled values in full. Later lines of a value are indented, so that none passes for a label."""
    shown = {safe(label): text for label, value in entries.items() if (text := words(value))}
    width = min(max(map(len, shown), default=0), WIDEST_COLUMN)
    for label, text in shown.items():
        for index, line in enumerate(text.split("\n")):
            yield f"{click.style(('' if index else label).ljust(width), dim=True)}  {safe(line)}"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> Iterator[str]:
    """A line for each row. Rich's own tables take a second for a thousand rows."""
    cells = [[safe(words(value)) for value in row] for row in rows]
    if not cells:
        yield safe(empty)
        return
    used = [index for index in range(len(columns)) if any(row[index] for row in cells)]
    widths = {i: min(max(len(columns[i]), *(_width(row[i]) for row in cells)), WIDEST_COLUMN) for i in used}
    _shrink(widths, [index for index in used if columns[index] in _SHRINKABLE])
    yield click.style("  ".join(columns[i].upper().ljust(widths[i]) for i in used).rstrip(), bold=True)
    for row in cells:
        yield "  ".join(_cell(row[i], widths[i], columns[i]) for i in used).rstrip()


def _shrink(widths: dict[int, int], shrinkable: list[int]) -> None:
    if shrinkable and sys.stdout.isatty():
        for _ in range(sum(widths.values()) + 2 * len(widths) - shutil.get_terminal_size().columns):
            widest = max(shrinkable, key=widths.__getitem__)
            widths[widest] -= widths[widest] > 16


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cell(text: str, width: int, column: str) -> str:
    if column not in _SHRINKABLE:  # people copy ids and names, so a long one pushes its row out of line
        fitted = text + " " * (width - _width(text))
    elif text.isascii():
        fitted = clip(text, width).ljust(width)
    else:
        from rich.cells import set_cell_size

        fitted = set_cell_size(text, width) if _width(text) <= width else set_cell_size(text, width - 1) + "…"
    return click.style(fitted, fg=_COLOURS[text]) if column == "status" and text in _COLOURS else fitted


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if a person is watching. Gives a function that advances it."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
