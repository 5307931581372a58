"""From a row's cells, as people and spreadsheets write them, to the arguments of `board.add`."""

import difflib
import math
import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import Any

from coagent.cli import arguments

LISTS, INTEGERS, DURATIONS = ("after", "needs"), ("priority", "max_attempts"), ("timeout", "delay", "backoff")
FIELDS = (
    "title",
    "id",
    "payload",
    "description",
    "parent",
    "serial",
    "status",
    *LISTS,
    *INTEGERS,
    *DURATIONS,
)
_ALIASES = {"depends_on": "after", "dependencies": "after", "blocked_by": "after", "skills": "needs"}
_ALIASES |= {"task_id": "id", "parent_id": "parent", "details": "description", "maxattempts": "max_attempts"}
_NOTHING = ("-", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none", "\\n")
_STATUSES: dict[str, str | None] = {
    **dict.fromkeys(("open", "new", "todo", "to_do", "not_started", "backlog", "pending", "in_progress")),
    **dict.fromkeys(("doing", "ready", "blocked", "claimed")),
    **dict.fromkeys(("done", "closed", "complete", "completed", "finished", "resolved"), "done"),
    **dict.fromkeys(("cancelled", "canceled"), "cancelled"),
}


def _word(text: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


@lru_cache(1024)
def field_of(column: str) -> str:
    return _ALIASES.get(word := _word(column), word)


@lru_cache(1024)
def _refuse_if_misspelled(column: str) -> None:
    """To ignore a column called `afer` would let tasks start too soon."""
    if meant := difflib.get_close_matches(field_of(column), (*FIELDS, *_ALIASES), 1, 0.85):
        raise ValueError(f"there is no column {column!r}. Is it {meant[0]!r}?")


def read_task(cells: dict[str, Any], typed: bool, ignored: dict[str, None]) -> dict[str, Any]:
    """Raises `ValueError`. The columns that mean nothing to us are added to `ignored`."""
    task: dict[str, Any] = {}
    for column, cell in cells.items():
        field = field_of(column)
        if _is_empty(field, cell, typed):
            continue
        if field in task:
            raise ValueError(f"two columns give the {field}")
        if field not in FIELDS:
            _refuse_if_misspelled(column)
            ignored[column] = None
            continue
        try:
            task[field] = _read(field, cell, typed)
        except ValueError as error:
            raise ValueError(f"in {column}, {error}") from None
    if "title" not in task:
        raise ValueError("it has no title")
    statuses = [_word(str(cell)) for column, cell in cells.items() if field_of(column) == "status"]
    if "blocked" in statuses and not task.get("after"):
        raise ValueError("it is blocked, but would be ready at once. Say in `after` what it waits for")
    return {field: value for field, value in task.items() if value is not None}


def _is_empty(field: str, cell: Any, typed: bool) -> bool:
    if cell is None or (typed and field == "payload"):
        return cell is None
    if not isinstance(cell, str):
        return isinstance(cell, float) and math.isnan(cell)
    is_prose = typed or field in ("title", "id", "payload", "description")
    return not cell.strip() or (not is_prose and cell.lower() in _NOTHING)


def _read(field: str, cell: Any, typed: bool) -> Any:
    if field == "payload":
        return cell if typed else arguments.value(cell)
    if field in LISTS:
        return _names(cell)
    if field in INTEGERS:
        if not re.fullmatch(r"[+-]?\d+(\.0*)?", number := _number(_text(cell))):
            raise ValueError(f"{cell!r} is not a whole number")
        return int(number.partition(".")[0])
    if field in DURATIONS:
        return cell if type(cell) in (int, float) else arguments.seconds(_number(_text(cell)))
    if field == "status":
        if (status := _word(_text(cell))) not in _STATUSES:
            raise ValueError(f"{cell!r} is not known. Use open, done or cancelled")
        return _STATUSES[status]
    return _text(cell)


def _text(cell: Any) -> str:
    if type(cell) is float and cell.is_integer():
        return str(int(cell))
    if type(cell) not in (str, int, float):
        raise ValueError(f"text or a number was expected, not {type(cell).__name__}")
    return str(cell).strip()


def _number(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().removeprefix("'").replace("\u2212", "-")
    if re.fullmatch(r"[+-]?\d([.,]\d+)?[eE][+-]?\d\d?", text):
        return f"{Decimal(text.replace(',', '.')):f}"
    if re.match(r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?!\d)", text):
        raise ValueError(f"{text!r} may or may not be in thousands. Write it without a separator")
    return re.sub(r"(?<=\d)[\s'](?=\d{3})", "", text).replace(",", ".")


def _names(cell: Any) -> list[str]:
    if isinstance(cell, str) and not isinstance(cell := _as_list(cell), list):
        return [name for part in re.split(r"[,;|\n]", cell) if (name := part.strip())]
    return [_text(name) for name in (cell if isinstance(cell, list) else [cell])]


def _as_list(text: str) -> list[Any] | str:
    """A list in JSON, or as pandas writes one."""
    if not (text.startswith("[") and text.endswith("]")):
        return text
    listed = arguments.value(text.replace("'", '"') if '"' not in text else text)
    return listed if isinstance(listed, list) else text[1:-1]
