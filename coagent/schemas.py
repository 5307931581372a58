"""Typed values: from models, dataclasses and enums to plain data and back, through their migrations.

A version above 1 is an ordinary key of the plain dict. So it survives an untyped read-modify-write, even
one that goes through JSON, and no migration runs twice.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from coagent import checks
from coagent.errors import CoagentError, InvalidValue, UpgradeRequired
from coagent.values.tags import VERSION_KEY

Migration = Callable[[dict[str, Any]], dict[str, Any]]
Class = TypeVar("Class", bound=type)


@dataclasses.dataclass(frozen=True)
class _Schema:
    version: int
    migrations: Mapping[int, Migration]


_FIRST = _Schema(1, {})


def schema(version: int, migrations: Mapping[int, Migration] | None = None) -> Callable[[Class], Class]:
    """Give a model or dataclass a version. `migrations[n]` turns a dict of version n into one of n + 1."""
    declared = _Schema(checks.integer(version, "version", minimum=1), dict(migrations or {}))
    for start, migration in declared.migrations.items():
        checks.integer(start, "The version that a migration starts from", minimum=1, maximum=version - 1)
        if not callable(migration):
            raise InvalidValue(f"The migration from version {start} must be a function.")

    def mark(cls: Class) -> Class:
        if not isinstance(cls, type) or issubclass(cls, Enum) or is_root_model(cls):
            raise InvalidValue(f"schema() needs a dataclass or a Pydantic model with fields, not {cls!r}.")
        cls.__coagent_schema__ = declared  # type: ignore[attr-defined]
        return cls

    return mark


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or _is_base_model(kind))


def is_pydantic(kind: type) -> bool:
    return hasattr(kind, "__pydantic_validator__")


def is_root_model(kind: type) -> bool:
    return getattr(kind, "__pydantic_root_model__", False)


def _is_base_model(kind: type) -> bool:
    main = sys.modules.get("pydantic.main")
    return issubclass(kind, getattr(main, "BaseModel", ()))


def plain(value: Any) -> Any:
    """One level of a model as plain data. Unlike model_dump(), it leaves no field out."""
    kind = type(value)
    if is_root_model(kind):
        return value.root
    names = kind.model_fields if _is_base_model(kind) else [field.name for field in dataclasses.fields(kind)]
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    fields.update(getattr(value, "__pydantic_extra__", None) or {})
    if (version := _schema_of(kind).version) > 1:
        fields[VERSION_KEY] = version
    return fields


def pydantic_plain(value: Any) -> Any:
    """Pydantic's own form of a field such as a URL or a path, or None if it has none that keeps the value."""
    if hasattr(value, "get_secret_value") or isinstance(value, abc.Iterator):
        return None  # Pydantic would give asterisks for the one, and use up the other
    try:
        converted = sys.modules["pydantic_core"].to_jsonable_python(value)
    except (ValueError, TypeError):
        return None
    return None if type(converted) is type(value) else converted


def build(value: Any, hint: Any) -> Any:
    """Plain data as an instance of the type `hint`."""
    try:
        return _build(value, hint, "value", False)
    except RecursionError:
        raise InvalidValue(f"The value is nested too deeply to read as {_label(hint)}.") from None


def _schema_of(kind: type) -> _Schema:
    return getattr(kind, "__coagent_schema__", _FIRST)


def _label(hint: Any) -> str:
    return hint.__qualname__ if isinstance(hint, type) else str(hint)


def _mismatch(value: Any, hint: Any, where: str) -> InvalidValue:
    return InvalidValue(f"Cannot read {where} as {_label(hint)}: it holds a {type(value).__name__}.")


def _unwrap(hint: Any) -> Any:
    while True:
        origin = get_origin(hint)
        if origin in (Annotated, typing.Required, typing.NotRequired, typing.Final):
            hint = get_args(hint)[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(origin or hint).__name__ == "TypeAliasType":
            alias = origin or hint
            hint = _substitute(
                alias.__value__, dict(zip(alias.__type_params__, get_args(hint), strict=False))
            )
        elif isinstance(hint, TypeVar):
            hint = hint.__bound__ or Any
        else:
            return type(None) if hint is None else hint


def _substitute(hint: Any, arguments: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return arguments.get(hint, hint)
    if arguments and get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
        return hint[tuple(arguments.get(parameter, parameter) for parameter in parameters)]
    return hint


def _build(value: Any, hint: Any, where: str, lax: bool) -> Any:
    """With `lax`, a Pydantic model will check the result, so what does not fit is left to it."""
    if hint is type(value) or (hint := _unwrap(hint)) in (Any, object):
        return value
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return _union(value, hint, where, lax)
    if kind is Literal:
        for option in arguments:
            stored = option.value if isinstance(option, Enum) else option
            if type(stored) is type(value) and stored == value:
                return option
        raise InvalidValue(f"Cannot read {where} as {hint}: it holds {value!r:.60}.")
    if not isinstance(kind, type):
        if lax or isinstance(hint, str | typing.ForwardRef):
            return value
        raise InvalidValue(f"type= needs a type, such as a class or list[int], not {hint!r:.60}.")
    if is_model(kind) or hasattr(kind, "__required_keys__"):
        return _model(value, kind, arguments, where, lax)
    if issubclass(kind, Enum):
        try:
            return kind(value)
        except (ValueError, TypeError):
            raise InvalidValue(f"Cannot read {where} as {_label(kind)}: it holds {value!r:.60}.") from None
    if getattr(kind, "_is_protocol", False) or isinstance(value, kind):
        if kind is not int or type(value) is int:
            return _items(value, kind, arguments, where, lax) if arguments else value
    elif kind is float and type(value) is int:
        return value  # as in type checkers, an int is a fine float
    elif lax and type(value) in (list, dict) and arguments:
        return _items(value, kind, arguments, where, lax)
    if lax:
        return value
    raise _mismatch(value, hint, where)


def _items(value: Any, kind: type, arguments: tuple[Any, ...], where: str, lax: bool) -> Any:
    if type(value) is dict:
        item_hint = arguments[1] if len(arguments) > 1 else Any
        return {
            _build(key, arguments[0], f"a key of {where}", lax): _build(
                item, item_hint, f"{where}[{key!r:.60}]", lax
            )
            for key, item in value.items()
        }
    if type(value) not in (list, tuple, set, frozenset):
        return value
    hints = arguments if kind is tuple and arguments[-1] is not ... else arguments[:1] * len(value)
    if len(hints) != len(value):
        raise InvalidValue(f"Cannot read {where} as a tuple of {len(hints)}: it has {len(value)} items.")
    return type(value)([_build(item, hints[at], f"{where}[{at}]", lax) for at, item in enumerate(value)])


def _union(value: Any, hint: Any, where: str, lax: bool) -> Any:
    if value is None and type(None) in get_args(hint):
        return None
    options = [_unwrap(option) for option in get_args(hint) if option is not type(None)]
    if len(options) == 1 and value is not None:
        return _build(value, options[0], where, lax)
    fits, errors = [], []
    for option in options:
        try:
            fits.append(_build(value, option, where, lax and type(value) in (dict, list, tuple)))
        except (InvalidValue, UpgradeRequired) as error:
            errors.append(error)
    models = [fit for fit in fits if is_model(type(fit))]
    if len(models) > 1 and type(value) is dict:
        models = [
            model for model in models if _hints(model.__class__).keys() == value.keys() - {VERSION_KEY}
        ] or models
    if len(models) > 1:
        raise InvalidValue(f"{where} fits several types of {hint}. Give each a Literal field of its own.")
    if models:
        return models[0]
    # An option that lax reading merely let through is no fit: Pydantic would drop unknown fields.
    if errors and lax and type(value) is dict and not any(map(_takes_dict, options)):
        fits = []
    if fits:
        changed = (fit for fit in fits if isinstance(fit, Enum) or (fit is not value and fit != value))
        return next(changed, fits[0])
    if lax and type(value) not in (dict, list, tuple):
        return value
    for failure in errors:
        if isinstance(failure, UpgradeRequired):
            raise failure
    raise InvalidValue(f"{where} fits no type of {hint}. " + " ".join(str(error)[:300] for error in errors))


def _takes_dict(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    return kind in (Any, object) or (isinstance(kind, type) and issubclass(kind, abc.Mapping))


@lru_cache(maxsize=1024)
def _hints(kind: Any) -> dict[str, Any]:
    if _is_base_model(kind):
        kind.model_rebuild()
        return {name: field.annotation for name, field in kind.model_fields.items()}
    hints = typing.get_type_hints(kind, localns={kind.__name__: kind})
    if not dataclasses.is_dataclass(kind):
        return hints
    for base in getattr(kind, "__orig_bases__", ()):
        given = dict(zip(getattr(get_origin(base), "__parameters__", ()), get_args(base), strict=False))
        hints = {name: _substitute(hint, given) for name, hint in hints.items()}
    return {
        field.name: hints[field.name] | None if field.default is None else hints[field.name]
        for field in dataclasses.fields(kind)
    }


def _model(value: Any, kind: Any, arguments: tuple[Any, ...], where: str, lax: bool) -> Any:
    try:
        hints = _hints(kind)
        if is_root_model(kind):
            return kind.model_validate(_build(value, hints["root"], where, True), strict=False)
        if type(value) is not dict:
            raise _mismatch(value, kind, where)
        fields = _by_field_name(_migrate(value, kind, where), kind, hints, where)
        given = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
        lax = is_pydantic(kind) or (lax and issubclass(kind, dict))
        # Literals go first: they rule out the wrong type of a union before anything nested is built.
        for name in sorted(fields, key=lambda name: get_origin(hints.get(name)) is not Literal):
            hint = _substitute(hints.get(name, Any), given)
            fields[name] = _build(fields[name], hint, f"{where}[{name!r:.60}]", lax)
        return _construct(kind, fields)
    except (CoagentError, RecursionError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InvalidValue(f"Cannot read {where} as {_label(kind)}. {cause}") from error


def _migrate(stored: dict[str, Any], kind: type, where: str) -> dict[str, Any]:
    declared, fields = _schema_of(kind), dict(stored)
    version = checks.integer(fields.pop(VERSION_KEY, 1), f"{where}[{VERSION_KEY!r}]", minimum=1)
    if version > declared.version:
        raise UpgradeRequired(
            f"{where} has schema version {version}, and this code knows {_label(kind)} only up to "
            f"version {declared.version}. Upgrade the code that reads it."
        )
    if version < declared.version:
        fields = copy.deepcopy(fields)  # a migration may edit in place, and a union may try another type
    for start in range(version, declared.version):
        if start not in declared.migrations:
            raise InvalidValue(f"{_label(kind)} has no migration from version {start}, which {where} needs.")
        fields = declared.migrations[start](fields)
        if not isinstance(fields, dict):
            raise InvalidValue(f"The migration of {_label(kind)} from version {start} must return a dict.")
    return fields


def _by_field_name(fields: dict[str, Any], kind: Any, hints: dict[str, Any], where: str) -> dict[str, Any]:
    if fields.keys() <= hints.keys():
        return fields
    if _is_base_model(kind):
        for name, field in kind.model_fields.items():
            if name not in fields and field.alias in fields and field.alias not in hints:
                fields[name] = fields.pop(field.alias)
        if kind.model_config.get("extra") == "allow":
            return fields
    if unknown := [name for name in fields if name not in hints]:
        raise InvalidValue(
            f"{where} has fields that {_label(kind)} lacks, and would lose: {repr(unknown)[1:-1]:.200}. "
            "Add them to the class, or remove them in a migration."
        )
    return fields


def _construct(kind: Any, fields: dict[str, Any]) -> Any:
    if is_pydantic(kind):
        return kind.__pydantic_validator__.validate_python(fields, strict=False, by_alias=False, by_name=True)
    if not dataclasses.is_dataclass(kind):
        if missing := kind.__required_keys__ - fields.keys():
            raise TypeError(f"it lacks {sorted(missing)}")
        return fields
    late = {field.name for field in dataclasses.fields(kind) if not field.init}
    instance = kind(**{name: item for name, item in fields.items() if name not in late})  # type: ignore[operator]
    for name in late & fields.keys():
        object.__setattr__(instance, name, fields[name])
    return instance
