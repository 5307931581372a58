"""Checks on arguments. Each returns the checked value, or raises an error that names the argument."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from inspect import isawaitable

from coagent import limits
from coagent.errors import InvalidValue, LimitExceeded


def name(value: object, what: str) -> str:
    if type(value) is str and 0 < len(value) <= limits.NAME_CHARACTERS and value.isascii():
        return value
    checked = text(value, what, limits.NAME_CHARACTERS)
    if not checked:
        raise InvalidValue(f"{what} must not be empty.")
    return checked


def names(values: object, what: str) -> tuple[str, ...]:
    if isinstance(values, str):
        return (name(values, what),)
    if not isinstance(values, Iterable) or isinstance(values, bytes):
        raise InvalidValue(f"{what} must be a list of names, not {type(values).__name__}.")
    checked = dict.fromkeys([name(value, what) for value in values])
    # A set's order differs between processes, and would make runs unrepeatable.
    return tuple(sorted(checked) if isinstance(values, set | frozenset) else checked)


def text(value: object, what: str, limit: int) -> str:
    if not isinstance(value, str):
        hint = (
            " Pass its .id."
            if hasattr(value, "id")
            else " Did you forget `await`?"
            if isawaitable(value)
            else ""
        )
        raise InvalidValue(f"{what} must be a str, not {type(value).__name__}.{hint}")
    if len(value) > limit:
        raise LimitExceeded(f"{what} has {len(value):,} characters; the limit is {limit:,}.")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise InvalidValue(
                f"{what} has a lone surrogate at index {error.start}, so it is not Unicode text."
            ) from None
    return str.__str__(value)  # a plain str, also for a member of a StrEnum


def duration(value: object, what: str, *, zero: bool = False) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidValue(f"{what} must be a number of seconds or a timedelta, not {type(value).__name__}.")
    if not (seconds >= 0 if zero else seconds > 0) or seconds == float("inf"):
        raise InvalidValue(f"{what} must be finite and {'at least' if zero else 'more than'} 0 seconds.")
    if seconds > limits.LONGEST_DURATION:
        raise LimitExceeded(f"{what} is longer than the limit of {limits.LONGEST_DURATION:,} seconds.")
    return float(seconds)


def integer(value: object, what: str, *, minimum: int = -(2**53), maximum: int = 2**53) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidValue(f"{what} must be an int, not {type(value).__name__}.")
    if value < minimum:
        raise InvalidValue(f"{what} must be at least {minimum:,}.")
    if value > maximum:
        raise InvalidValue(f"{what} must be at most {maximum:,}.")
    return int(value)
