"""Spares the serializer for messages and plain data that this process has seen before.

Users change messages in place, so an object's identity proves nothing. An imprint holds its whole content
with exact types. These bytes are made from this process's own objects, and are never stored.
"""

import marshal
from collections.abc import Callable, Hashable
from functools import partial
from itertools import repeat
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

Mould = Callable[[], Any]  # gives a new copy at each call

_MESSAGES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
_ATOMS = frozenset({str, int, float, bool, type(None)})
_BY_VALUE = 2  # later versions of marshal also record which objects are shared
_DEEPEST = 30


def imprint(item: Any) -> Hashable:
    """Equal to that of an item which has a mould only if the two have the same content."""
    kind: Any = type(item)
    try:
        if kind in _MESSAGES:
            return kind, marshal.dumps((item.__dict__, item.__pydantic_extra__), _BY_VALUE)
        return item if kind is str else marshal.dumps(item, _BY_VALUE) if kind is not bytes else None
    except ValueError:
        return None


def mould_of(item: Any) -> Mould | None:
    kind = type(item)
    if kind in _ATOMS:
        return repeat(item).__next__
    if kind in _MESSAGES:
        return _message_mould(item) if item.__pydantic_extra__ == {} and _is_plain(item.__dict__) else None
    return _plain_mould(item) if _is_plain(item) else None


def _is_plain(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind in _ATOMS or depth > _DEEPEST:
        return kind in _ATOMS
    if kind is dict:
        return _is_plain([*value, *value.values()], depth)
    return kind is list and all(type(item) in _ATOMS or _is_plain(item, depth + 1) for item in value)


def _plain_mould(value: Any) -> Mould:
    if _ATOMS.issuperset(map(type, value.values() if type(value) is dict else value)):
        shallow: Mould = value.copy().copy
        return shallow
    return partial(marshal.loads, marshal.dumps(value))


def _message_mould(message: BaseMessage) -> Mould:
    kind, fields, given = type(message), message.__dict__.copy(), message.model_fields_set.copy()
    containers = [(name, _plain_mould(value)) for name, value in fields.items() if type(value) not in _ATOMS]
    fields.update((name, None) for name, _ in containers)
    new, assign = object.__new__, object.__setattr__

    def cast() -> BaseMessage:
        made, own = new(kind), fields.copy()
        for name, mould in containers:
            own[name] = mould()
        assign(made, "__dict__", own)
        assign(made, "__pydantic_fields_set__", given.copy())
        assign(made, "__pydantic_extra__", {})
        assign(made, "__pydantic_private__", None)
        return made

    return cast
