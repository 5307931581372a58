"""A step's result as it is stored, and as the type that its function promises."""

from collections.abc import Callable
from functools import partial
from inspect import isclass, unwrap
from typing import Any, get_type_hints

from coagent import values
from coagent.errors import CoagentError, InvalidValue


def promised_type(fn: Callable[..., Any]) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    if isclass(fn):
        return fn
    function = unwrap(fn if hasattr(fn, "__annotations__") else type(fn).__call__)
    hint = getattr(function, "__annotations__", {}).get("return")
    if hint is None or isclass(hint):
        return hint
    try:
        # The return annotation alone: those of the parameters may name what is only imported for checkers.
        only_return = type("Returns", (), {"__annotations__": {"value": hint}})
        return get_type_hints(only_return, getattr(function, "__globals__", {}))["value"]
    except (NameError, TypeError):
        return None  # a result that needed it is refused, with the advice to pass type=


def _renamed(error: CoagentError, run: str, name: str, problem: str) -> CoagentError:
    return type(error)(f"The result of step {name!r} in run {run!r} {problem}: {error}")


def encode(run: str, name: str, result: Any) -> bytes:
    try:
        return values.encode(result)
    except CoagentError as error:
        raise _renamed(error, run, name, "cannot be stored") from None


def decode(run: str, name: str, data: bytes, type: Any) -> Any:
    try:
        return values.decode(data, type)
    except CoagentError as error:
        raise _renamed(error, run, name, "is recorded, but cannot be read as its type") from None


def check_same(run: str, name: str, result: Any, read_back: Any) -> None:
    """A resumed run must not get a dict where the first pass had a model."""
    same = type(read_back) is type(result) and (read_back == result or repr(read_back) == repr(result))
    if not (same or isinstance(result, set | frozenset)):
        raise InvalidValue(
            f"The result of step {name!r} in run {run!r} holds a model, dataclass or enum, which would come "
            "back as plain data. Annotate the function's return type, or pass type=."
        )
