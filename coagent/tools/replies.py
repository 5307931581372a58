"""What a model is told. Every reply has a bounded size, whatever the workspace holds."""

from typing import Any

from coagent.plain import clip, dumps, plain

Reply = dict[str, Any]

PAGE = 20
GLIMPSE = 400  # characters of a value among many
WHOLE = 40_000  # characters of a value that was asked for by name


def is_cut(value: object, limit: int) -> bool:
    return len(value if isinstance(value, str) else dumps(value)) > limit


def shown(value: object, limit: int) -> Any:
    if not is_cut(value, limit):
        return plain(value)
    text = value if isinstance(value, str) else dumps(value)
    return {"start": clip(text, limit), "characters": len(text)}


def reply(**entries: Any) -> Reply:
    """Without the empty entries, which would only cost tokens."""
    return {name: value for name, value in entries.items() if value not in (None, [], {})}
