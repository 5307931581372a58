"""Stage 2: near-duplicates go, and long items learn how to be cut to their relevant part."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from coagent.context.excerpts import Excerpts
from coagent.context.items import Item
from coagent.context.messages import spelled_out
from coagent.context.request import Request

DUPLICATE = "duplicate"
_PROSE = frozenset({"turn", "note", "string", "passage"})
_WHOLE = frozenset({"fact", "conflict", "expired", "counter"})  # half of a value is another value
_FILLER = frozenset({"the", "an", "please", "just", "really", "very", "also", "again", "that", ""})
_SHORT = 4  # words: "Yes, go on" means something else each time
_LONG = 10_000  # characters: only exact copies are looked for


async def compress(items: Sequence[Item], request: Request) -> list[Item]:
    shorten = partial(_shortened, Excerpts(request.query))
    kept: dict[object, Item] = {}
    for item in reversed(items):  # the newest copy stays
        wording = _wording(item)
        if (twin := kept.get(wording)) is None:
            kept[wording] = item if item.kind in _WHOLE else item.but(shorten=shorten)
        else:
            request.drop(item, DUPLICATE)
            if item.score > twin.score:
                kept[wording] = twin.but(score=item.score, reason=item.reason)
    return list(reversed(kept.values()))


def _wording(item: Item) -> object:
    """Equal for texts that differ in case, spacing, punctuation and filler. Any other word may matter."""
    if item.kind not in _PROSE:
        return item.place
    # Two agents that each note "Approved" have said two things. A note's label ends with its date.
    author = item.label.rpartition(", ")[0] if item.kind == "note" else item.others
    if len(item.text) > _LONG:
        return item.source, author, item.text
    found = [bare for word in item.text.lower().split() if (bare := word.rstrip(".,;:!")) not in _FILLER]
    if item.kind != "turn":
        return item.source, author, " ".join(found)
    if len(found) < _SHORT and len(item.text) < 24:
        return item.place
    first = item.messages[0]
    return item.source, first["role"], first.get("name"), item.others[0], " ".join(found)


def _shortened(excerpts: Excerpts, item: Item, characters: int) -> Item:
    if not item.messages:
        whole = item.source if item.kind == "string" else f"{item.kind} {item.key} of {item.source}"
        return item.but(text=excerpts.cut(item.text, characters, whole), cut=True)
    messages = list(item.messages)
    sizes = [len(message["content"] or "") for message in messages]
    characters -= len(item.text) - sum(sizes)  # a call's arguments must stay valid JSON
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        share = characters // (len(sizes) - done)
        if sizes[at] > max(share, 160):
            whole = f"message {item.indexes[at]} of {item.source}"
            messages[at] = messages[at] | {"content": excerpts.cut(messages[at]["content"], share, whole)}
        characters -= len(messages[at]["content"] or "")
    text = "\n".join(map(spelled_out, messages))
    return item.but(messages=tuple(messages), text=text, cut=True) if len(text) < len(item.text) else item
