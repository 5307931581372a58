"""Whatever an entry holds, folding it applies it, ignores it, or names its position."""

from functools import cache
from zlib import crc32

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coagent
from coagent.machine import wire
from coagent.machine.fold import apply
from coagent.machine.state import State
from tests.golden.recording import load
from tests.longevity.stores import flipped

ENTRIES = load().entries
OURS = [entry for entry in ENTRIES if entry.data.startswith(wire.MARK)]
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.binary(max_size=20),
    st.sampled_from(
        ["", "first", "second", "refund", "values", "case:ticket", "chat", "run", "claim", "Put"]
    ),
)
PLAIN = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3), max_leaves=4)


@cache
def states():
    state, encoded = State(), []
    for entry in ENTRIES:
        encoded.append(wire.encode(state))
        apply(state, *entry)
    return encoded


def with_checksum(body):
    return wire.MARK + crc32(body).to_bytes(4) + body


def fold_in_place_of(entry, data):
    state = wire.decode_state(states()[entry.position - 1])
    try:
        apply(state, entry.position, entry.timestamp, data)
    except coagent.Damaged as error:
        assert error.position == entry.position
    except (coagent.UpgradeRequired, coagent.HistoryChanged):
        pass
    else:
        snapshot = wire.encode(state)  # or the entry would spoil every later snapshot
        assert wire.encode(wire.decode_state(snapshot)) == snapshot


def mutated(draw, tree):
    if isinstance(tree, list) and tree and draw(st.integers(0, 9)):
        index = draw(st.integers(0, len(tree) - 1))
        return [*tree[:index], mutated(draw, tree[index]), *tree[index + 1 :]]
    return draw(PLAIN)


def test_every_flipped_byte_and_every_cut_is_noticed():
    for entry in OURS[:3]:
        damaged = [flipped(entry.data, index) for index in range(len(entry.data))]
        for data in damaged + [entry.data[:end] for end in range(len(wire.MARK), len(entry.data))]:
            with pytest.raises(coagent.Damaged):
                apply(State(), 1, 1, data)


@given(st.binary(max_size=64).filter(lambda data: not data.startswith(wire.MARK)))
def test_bytes_without_our_mark_change_nothing(data):
    state = State()
    apply(state, 1, 1, data)
    assert state == State(position=1, timestamp=1)


@settings(max_examples=300)
@given(st.sampled_from(OURS), st.data())
def test_spliced_bytes_with_a_valid_checksum(entry, data):
    body = entry.data[8:]
    start = data.draw(st.integers(0, len(body)))
    end = start + data.draw(st.integers(0, 4))
    fold_in_place_of(entry, with_checksum(body[:start] + data.draw(st.binary(max_size=4)) + body[end:]))


@settings(max_examples=600)
@given(st.sampled_from(OURS), st.data())
def test_well_formed_commands_with_wrong_fields(entry, data):
    message = wire.decode_message(wire.unframe(entry.data))
    if isinstance(message, wire.Batch) and not (message.part or message.more):
        message.body = msgpack.packb(mutated(data.draw, msgpack.unpackb(message.body)))
        fold_in_place_of(entry, wire.frame(message))
    else:
        body = msgpack.packb(mutated(data.draw, msgpack.unpackb(entry.data[9:])))
        fold_in_place_of(entry, with_checksum(entry.data[8:9] + body))


@pytest.mark.parametrize(
    "body",
    [b"\x91" * 100_000, b"\x94\x02\x01\x00\xdd\xff\xff\xff\xff", b"\x94\x01\x01\x01\xc6\xff\xff\xff\xff"],
    ids=["deep", "a vast list", "vast bytes"],
)
def test_a_header_that_promises_too_much_is_refused(body):
    with pytest.raises(coagent.Damaged):
        apply(State(), 1, 1, with_checksum(b"\x01" + body))
