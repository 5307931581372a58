"""What a writer's callers were told. It rides on the writer's next batch, and only a repair reads it.

Without a voided entry, later ones could be decided otherwise: a refused write might pass, and a claim might
get another task, and then that task's result. A repair holds them to their receipts instead.
"""

from contextlib import suppress

from msgspec import MsgspecError, Struct
from msgspec.msgpack import decode, encode

from coagent.machine.command import Fold
from coagent.machine.state import Refusal

REFUSED = -1


class Receipt(Struct, array_like=True, gc=False):
    position: int
    outcomes: list[int]  # 0 for any but a number or a refusal
    claimed: list[str]  # task ids, in order


def issue(fold: Fold) -> bytes:
    outcomes = [o if type(o) is int else REFUSED if type(o) is Refusal else 0 for o in fold.outcomes]
    claimed = [change.name for change in fold.changes if change.action == "claimed"]
    return encode(Receipt(fold.state.position, outcomes, claimed))


def read(data: bytes) -> Receipt | None:
    with suppress(MsgspecError):
        return decode(data, type=Receipt)
    return None
