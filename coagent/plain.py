"""Our objects and users' values as JSON-able data, for the command line, the tools and the dashboard.

This is for showing, and is one-way: a `datetime` or a `Decimal` comes out as a string.
"""

import base64
import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import date, timedelta
from enum import Enum
from typing import Any

from coagent import Case, Task

TASK_FIELDS = (
    *("id", "title", "status", "why", "holder", "expires", "ready_at", "blocked_by", "after", "needs"),
    *("priority", "parent", "children", "serial", "max_attempts", "timeout", "author", "time", "error"),
    *("cancelling", "attempts", "payload", "result"),
)


def plain(value: object) -> Any:
    """Only None, bool, int, finite float, str, list, and dict with str keys."""
    match value:
        case Enum():
            return plain(value.value)
        case None | bool() | str():
            return value
        case int():
            return value if value.bit_length() < 2000 else hex(value)  # Python refuses long decimals
        case float():
            return value if math.isfinite(value) else str(value)
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case list() | tuple():
            return [plain(item) for item in value]
        case set() | frozenset():
            return sorted(map(plain, value), key=dumps)
        case Mapping():
            if all(isinstance(key, str) for key in value):
                return {key: plain(item) for key, item in value.items()}
            return plain(list(value.items()))  # as keys, 1 and "1" would be the same
        case Task():
            return fields(value, *TASK_FIELDS)
        case Case():
            return _case(value)
    if dataclasses.is_dataclass(value):
        return fields(value, *(field.name for field in dataclasses.fields(value) if field.name[0] != "_"))
    return str(value)


def fields(source: object, *names: str) -> dict[str, Any]:
    return {name: plain(getattr(source, name)) for name in names}


def _case(case: Case) -> dict[str, Any]:
    """`facts` has every field's current values. `conflicts` names the fields where they disagree."""
    return {
        "name": case.name,
        "facts": {field: plain(case.values(field)) for field in case.fields()},
        "conflicts": list(case.conflicts()),
        "notes": plain(case.notes()),
        "sets": {name: plain(case.members(name)) for name in case.sets()},
        "counters": {name: plain(case.count(name)) for name in case.counters()},
        "texts": {name: str(case.text(name)) for name in case.texts()},
    }


def dumps(value: object) -> str:
    """One line of JSON."""
    text = json.dumps(plain(value), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate becomes its JSON escape


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
