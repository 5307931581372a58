"""How a command carries a value: inside itself, or in a blob."""

from typing import cast

from coagent import limits, values
from coagent.errors import LimitExceeded
from coagent.machine.bulk import Blob, Value

INLINE_BYTES = 64 * 1024
_NONE = values.encode(None)


class Large:
    """Stands in a command for a value, until the replica has put that in a blob."""

    def __init__(self, data: bytes) -> None:
        self.data = data


def carry(data: bytes) -> Value:
    return data if len(data) <= INLINE_BYTES else cast(Blob, Large(data))


def carry_value(value: object) -> Value:
    return _NONE if value is None else carry(values.encode(value))


class Tally:
    """Counts the parts of one write as they are made, so that too much is refused before it fills memory."""

    def __init__(self) -> None:
        self._inline = self._large = 0

    def count(self, value: Value, besides: int = 0) -> Value:
        if isinstance(value, Large):
            self._large += len(value.data)
        self._inline += besides + (len(value) if isinstance(value, bytes) else 0)
        if self._inline > limits.WRITE_BYTES or self._large > limits.QUEUE_BYTES:
            raise too_large_a_write()
        return value


def too_large_a_write() -> LimitExceeded:
    return LimitExceeded(
        f"One write holds at most {limits.WRITE_BYTES // limits.MIB} MiB, besides "
        f"{limits.QUEUE_BYTES // limits.MIB} MiB of values over {INLINE_BYTES // 1024} KiB. Split it."
    )
