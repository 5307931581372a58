"""Values and durations as people type them."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from coagent.plain import dumps

Function = TypeVar("Function", bound=Callable[..., Any])

_UNITS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "ms": 0.001}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}


def value(text: str, as_text: bool = False) -> Any:
    """JSON, or else text. So is a number that would not read back as typed, such as 1.10 or 12e3."""
    try:
        parsed = text if as_text else msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
    return text if type(parsed) in (int, float) and dumps(parsed) != text else parsed


def seconds(text: str) -> float:
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text.strip()):
        return float(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)", text.strip().lower())
    if not match or not (unit := _UNITS.get(match[2]) or _UNITS.get(match[2].removesuffix("s"))):
        raise ValueError(f"{text!r} is not a duration, such as 90, 90s, 5m, 2h or 7d.")
    return float(match[1]) * unit


def duration(*flags: str, **details: Any) -> Callable[[Function], Function]:
    return click.option(*flags, type=seconds, metavar="DURATION", show_default=True, **details)


def names(*flags: str, help: str, metavar: str = "NAME") -> Callable[[Function], Function]:
    return click.option(*flags, multiple=True, metavar=metavar, help=f"{help} May be repeated.")


as_text = click.option("--text", "as_text", is_flag=True, help="Take the value as text, even if it is JSON.")
limit = click.option(
    "--limit",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    callback=lambda _context, _option, number: number or None,
    help="The most to list; 0 for all.",
)
