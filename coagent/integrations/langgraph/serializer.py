"""LangGraph's serializer, held to the classes that the program itself names.

By default it imports and calls whatever the stored bytes name. In its strict mode it gives a plain dict in
place of a class that is not listed. Neither will do for a log that others write to.
"""

from collections.abc import Iterable
from typing import Any

import ormsgpack
from langgraph._internal._serde import collect_allowlist_from_schemas
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES
from langgraph.checkpoint.serde.base import SerializerProtocol

from coagent import InvalidValue

_NAMELESS = (jsonplus.EXT_NUMPY_ARRAY, jsonplus.EXT_DELTA_SNAPSHOT, jsonplus.EXT_TRANSCRIPT_REF)


class ListedTypesSerializer(jsonplus.JsonPlusSerializer):
    def __init__(self, types: Iterable[type] = ()) -> None:
        types = list(types)
        if not all(isinstance(kind, type) for kind in types):
            raise InvalidValue("types must be a list of classes, such as the graph's state class.")
        super().__init__(allowed_msgpack_modules=[*types, *collect_allowlist_from_schemas(schemas=types)])

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._checked(super().dumps_typed(obj))  # now, rather than when another process resumes

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return super().loads_typed(self._checked(data))

    def _checked(self, data: tuple[str, bytes]) -> tuple[str, bytes]:
        if data[0] not in ("msgpack", "null", "bytes", "bytearray"):
            raise InvalidValue(f"The checkpoint is stored as {data[0]!r}, which this saver does not read.")
        if data[0] != "msgpack":
            return data
        named: set[tuple[str, ...]] = set()

        def note(code: int, inner: bytes) -> object:
            parts = ormsgpack.unpackb(inner, ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS)
            if code not in _NAMELESS:
                named.add((parts[0], parts[1]))
            return code

        ormsgpack.unpackb(data[1], ext_hook=note, option=ormsgpack.OPT_NON_STR_KEYS)
        listed = self._allowed_msgpack_modules
        for name in named - SAFE_MSGPACK_TYPES:
            if not isinstance(listed, set) or name not in listed:
                raise InvalidValue(
                    f"The graph's state holds a {'.'.join(name)!r}, which this saver was not told of. "
                    "Pass that class, or a state class that names it: CoagentSaver(ws, types=[...])."
                )
        return data


class WithoutPickle(SerializerProtocol):
    """Any serializer, less its pickles: loading one runs whatever code its writer chose."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return _not_pickle(self._serde.dumps_typed(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._serde.loads_typed(_not_pickle(data))


def _not_pickle(data: tuple[str, bytes]) -> tuple[str, bytes]:
    if data[0].partition("+")[0] == "pickle":  # a cipher's name follows the "+"
        raise InvalidValue(
            "The graph's state holds a pickle, which this saver never writes or reads. "
            "Use plain values, dataclasses or Pydantic models."
        )
    return data
