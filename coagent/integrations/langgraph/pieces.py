"""Values as trees of immutable pieces, so that checkpoints share what they have in common.

A list is cut into its items, gathered 32 at a time, and a long string or list of numbers into stretches.
Equal pieces are one object, and are stored once.
"""

from collections.abc import Hashable, Sequence
from copy import copy
from enum import IntEnum
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send

from coagent.integrations.langgraph.moulds import Mould, imprint, mould_of

FAN_OUT = 32
STRETCH_CHARACTERS = 1024
STRETCH_NUMBERS = 128
DEEPEST = 4  # containers below this are left whole
INLINE_BYTES = 120  # a heavier piece is stored by itself, and named by its position
POSITION_BYTES = 4
OBJECT_BYTES = 300  # what a piece takes in memory besides its data


class Kind(IntEnum):
    LEAF = 0
    LIST = 1
    JOINED = 2  # lists, end to end
    DICT = 3  # a list of keys and a list of values
    SNAPSHOT = 4
    SEND = 5  # one without its argument, and the argument
    TEXT = 6  # a list of stretches of one string
    NUMBERS = 7  # a list of stretches of one list


class Piece:
    __slots__ = ("apart", "data", "kind", "mould", "parts", "size", "weight")

    def __init__(self, kind: Kind, parts: tuple["Piece", ...], data: tuple[str, bytes] = ("", b"")) -> None:
        self.kind, self.parts, self.data = kind, parts, data
        self.mould: Mould | None = None
        self.size: int = OBJECT_BYTES + len(data[1]) + sum([part.size for part in parts])
        inline: int = 3 + len(data[0]) + len(data[1]) + sum([part.weight for part in parts])
        self.apart: bool = inline > INLINE_BYTES
        self.weight: int = POSITION_BYTES if self.apart else inline


class Pieces:
    """The pieces of one thread that this process has met. Forgetting them costs only time and space."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, Piece] = {}
        self._by_imprint: dict[Hashable, Piece] = {}
        self.size = self.largest = 0

    def leaf(self, data: tuple[str, bytes]) -> Piece:
        return self._by_content.get(data) or self._add(data, Piece(Kind.LEAF, (), data))

    def branch(self, kind: Kind, parts: Sequence[Piece]) -> Piece:
        key = kind, tuple(parts)
        return self._by_content.get(key) or self._add(key, Piece(*key))

    def _add(self, key: Hashable, piece: Piece) -> Piece:
        self._by_content[key] = piece
        self.size += OBJECT_BYTES + len(piece.data[1])
        self.largest = max(self.largest, piece.size)
        return piece

    def cut(self, value: Any, serde: SerializerProtocol, depth: int = 0) -> Piece:
        kind = type(value)
        if kind is str and len(value) > STRETCH_CHARACTERS:
            return self._stretches(Kind.TEXT, value, STRETCH_CHARACTERS, serde)
        if kind is list and len(value) > STRETCH_NUMBERS and isinstance(value[0], int | float):
            return self._stretches(Kind.NUMBERS, value, STRETCH_NUMBERS, serde)
        if depth < DEEPEST:
            if kind is list and value and not isinstance(value[0], int | float):
                if type(value[0]) is Send:
                    return self._gather([self.cut(item, serde, depth + 1) for item in value])
                return self._gather(self._leaves(value, serde))
            if kind is dict and value:
                keys = list(value)
                if all(type(key) is str for key in keys):
                    items = [self.cut(value[key], serde, depth + 1) for key in keys]
                    return self.branch(Kind.DICT, [self.cut(keys, serde), self._gather(items)])
            if kind is _DeltaSnapshot:
                return self.branch(Kind.SNAPSHOT, [self.cut(value.value, serde, depth)])
            if kind is Send:
                bare = copy(value)
                bare.arg = None
                return self.branch(
                    Kind.SEND, [*self._leaves([bare], serde), self.cut(value.arg, serde, depth)]
                )
        return self._leaves([value], serde)[0]

    def _stretches(self, kind: Kind, value: Sequence[Any], length: int, serde: SerializerProtocol) -> Piece:
        stretches = [value[at : at + length] for at in range(0, len(value), length)]
        return self.branch(kind, [self._gather(self._leaves(stretches, serde))])

    def _leaves(self, items: list[Any], serde: SerializerProtocol) -> list[Piece]:
        known = self._by_imprint.get
        return [
            known(item if type(item) is str else imprint(item)) or self._serialize(item, serde)
            for item in items
        ]

    def _serialize(self, item: Any, serde: SerializerProtocol) -> Piece:
        # The graph may be changing the item in another thread, so all is taken from one private copy.
        if mould := mould_of(item):
            item = mould()
        piece = self.leaf(serde.dumps_typed(item))
        if mould:
            self._by_imprint[imprint(item)] = piece
        return piece

    def _gather(self, parts: list[Piece]) -> Piece:
        kind = Kind.LIST
        while len(parts) > FAN_OUT:
            parts = [self.branch(kind, parts[at : at + FAN_OUT]) for at in range(0, len(parts), FAN_OUT)]
            kind = Kind.JOINED
        return self.branch(kind, parts)

    def build(self, piece: Piece, serde: SerializerProtocol) -> Any:
        """A new value, which shares nothing that can be changed with any other."""
        if piece.mould:
            return piece.mould()
        if piece.kind is Kind.LEAF:
            value = serde.loads_typed(piece.data)
            if mould := mould_of(value):
                piece.mould, self._by_imprint[imprint(value)] = mould, piece
            return value
        parts = [part.mould() if part.mould else self.build(part, serde) for part in piece.parts]
        match piece.kind:
            case Kind.LIST:
                return parts
            case Kind.JOINED:
                return [item for part in parts for item in part]
            case Kind.TEXT:
                return "".join(parts[0])
            case Kind.NUMBERS:
                return [item for stretch in parts[0] for item in stretch]
            case Kind.DICT:
                return dict(zip(*parts, strict=True))
            case Kind.SNAPSHOT:
                return _DeltaSnapshot(*parts)
            case Kind.SEND:
                parts[0].arg = parts[1]
                return parts[0]
