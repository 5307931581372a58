"""Where one journal's pieces are stored: a thread in which each message is a piece."""

from collections.abc import Iterable
from typing import Any

from msgspec.msgpack import decode, encode

from coagent import Thread
from coagent.integrations.langgraph.entries import Value
from coagent.integrations.langgraph.pieces import Kind, Piece, Pieces

NEAR = 8  # one read takes in a gap of up to this many pieces


class Missing(Exception):
    """The thread is shorter than the head said. Most likely it has been deleted or pruned since."""


async def read(thread: Thread, start: int, end: int) -> list[bytes]:
    messages = await thread.history(start, end, fresh=False)
    if len(messages) < end - start:
        raise Missing(thread.name)
    return [message.value for message in messages]


class Shelf:
    def __init__(self, thread: Thread, pieces: Pieces) -> None:
        self.thread, self.pieces = thread, pieces
        self.positions: dict[Piece, int] = {}
        self._at: dict[int, Piece] = {}

    def note(self, placed: dict[Piece, int]) -> None:
        self.positions.update(placed)
        self._at.update((position, piece) for piece, position in placed.items())

    async def fetch(self, values: Iterable[Value]) -> None:
        """Read what `piece` needs for these values."""
        found: dict[int, Value] = {}
        while wanted := sorted(self._absent(values, set()) - found.keys()):
            values, first = [], 0
            for last, position in enumerate(wanted):
                if last + 1 == len(wanted) or wanted[last + 1] > position + NEAR:
                    stored = await read(self.thread, wanted[first], position + 1)
                    for at in wanted[first : last + 1]:
                        found[at] = decode(stored[at - wanted[first]])
                        values.append(found[at])
                    first = last + 1
        for position in sorted(found):  # a piece is stored after its parts
            self._at[position] = piece = self.piece(found[position])
            self.positions[piece] = position

    def _absent(self, values: Iterable[Value], absent: set[int]) -> set[int]:
        for value in values:
            if type(value) is int:
                if value not in self._at:
                    absent.add(value)
            elif value[0] != Kind.LEAF:
                self._absent(value[1:], absent)
        return absent

    def piece(self, value: Value) -> Piece:
        if type(value) is int:
            return self._at[value]
        if value[0] == Kind.LEAF:
            return self.pieces.leaf((value[1], value[2]))
        return self.pieces.branch(Kind(value[0]), [self.piece(part) for part in value[1:]])


class Placing:
    """Gives positions from `length` on to pieces that the shelf lacks."""

    def __init__(self, shelf: Shelf, length: int) -> None:
        self._known, self._length = shelf.positions, length
        self.placed: dict[Piece, int] = {}
        self.messages: list[bytes] = []

    def __call__(self, piece: Piece) -> Value:
        if piece.apart and (position := self._known.get(piece, self.placed.get(piece))) is not None:
            return position
        value: list[Any] = [
            int(piece.kind),
            *(piece.data if piece.kind is Kind.LEAF else map(self, piece.parts)),
        ]
        if not piece.apart:
            return value
        self.placed[piece] = self._length + len(self.messages)
        self.messages.append(encode(value))
        return self.placed[piece]
