"""A step's result: what is stored, and how every pass reads back the same value.

Plain data comes back as it is, whatever the function's annotation says. Models, dataclasses and enums
need a type, from `type=` or the return annotation.
"""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from inspect import isclass, isroutine, unwrap
from typing import Any, get_args, get_origin, get_type_hints

from coagent import values
from coagent.errors import CoagentError, InvalidValue
from coagent.runs.journal import Shape
from coagent.schemas import is_pydantic


def _promised_type(fn: Callable[..., Any]) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    if isclass(fn):
        return fn
    function = unwrap(fn if isroutine(fn) or hasattr(fn, "__wrapped__") else type(fn).__call__)
    annotation = getattr(function, "__annotations__", {}).get("return")
    try:
        # The return annotation alone: those of the parameters may name what is only imported for checkers.
        only_return = type("Returns", (), {"__annotations__": {"value": annotation or Any}})
        hint = get_type_hints(only_return, getattr(function, "__globals__", {}))["value"]
    except (NameError, TypeError):
        return Any  # a result that needed it is refused, with the advice to pass type=
    return get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) and get_args(hint) else hint


_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind in _SCALARS:
        return True
    if kind is dict:
        return _are_plain(value) and _are_plain(value.values())
    if kind in (list, tuple, set, frozenset):
        return _are_plain(value)
    return not (isinstance(value, Enum) or is_dataclass(value) or is_pydantic(kind))


def _are_plain(items: Any) -> bool:
    return _SCALARS.issuperset(map(type, items)) or all(map(_is_plain, items))


class Result:
    """Of one call of one step."""

    def __init__(self, run: str, name: str, fn: Callable[..., Any], type: Any) -> None:
        self._run, self._name, self._fn, self._type = run, name, fn, type

    def _error(self, kind: type[CoagentError], problem: str) -> CoagentError:
        return kind(f"The result of step {self._name!r} in run {self._run!r} {problem}")

    def _needs_a_type(self) -> CoagentError:
        return self._error(
            InvalidValue,
            "holds a model, dataclass or enum that would not come back as it is. "
            "Pass its exact type as type=. From the start, a return annotation does as well.",
        )

    def encode(self, result: Any) -> tuple[bytes, Shape]:
        try:
            return values.encode(result), "plain" if _is_plain(result) else "typed"
        except CoagentError as error:
            raise self._error(type(error), f"cannot be stored: {error}") from None

    def decode(self, data: bytes, shape: Shape) -> Any:
        kind = self._type
        if shape == "refused" and kind is None:
            raise self._needs_a_type()
        if kind is None and shape != "plain":
            kind = _promised_type(self._fn)
        try:
            value = values.decode(data, kind)
        except CoagentError as error:
            raise self._error(type(error), f"cannot be read as its type: {error}") from None
        if shape == "typed" and self._type is None and _is_plain(value):
            raise self._needs_a_type()
        return value

    def read_back(self, result: Any, data: bytes, shape: Shape) -> Any:
        """What a later pass will get. A `type=` may convert it; an annotation may not."""
        if self._type is None and type(result) in _SCALARS:
            return result
        value = self.decode(data, shape)
        if shape == "typed" and self._type is None and value != result and repr(value) != repr(result):
            raise self._needs_a_type()
        return value
