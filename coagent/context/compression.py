"""Stage 2: near-duplicates go, and long items learn how to be cut to their relevant part."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from coagent.context.items import Item
from coagent.context.messages import spelled_out
from coagent.context.request import Request
from coagent.context.words import terms

DUPLICATE = "duplicate"
_PROSE = frozenset({"turn", "note", "string", "passage"})
_WHOLE = frozenset({"fact", "conflict", "expired", "counter"})  # half of a value is another value
_FILLER = frozenset({"the", "an", "please", "just", "really", "very", "also", "again", "that", ""})
_SHORT = 4  # words: "Yes, go on" means something else each time
_PASSAGE = re.compile(r".{30,240}?(?:\n|[.!?] |[。！？]|\},? ?)|.{1,239}(?:\s|$)|.{1,240}", re.DOTALL)  # noqa: RUF001


async def compress(items: Sequence[Item], request: Request) -> list[Item]:
    shorten = partial(_shortened, frozenset(terms(request.query)))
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
    found = [bare for word in item.text.lower().split() if (bare := word.rstrip(".,;:!")) not in _FILLER]
    if item.kind != "turn":
        return item.source, " ".join(found)
    if len(found) < _SHORT and len(item.text) < 24:
        return item.place
    first = item.messages[0]
    return item.source, first["role"], first.get("name"), item.others[0], " ".join(found)


def _shortened(wanted: frozenset[str], item: Item, characters: int) -> Item:
    if not item.messages:
        whole = item.source if item.kind == "string" else f"{item.kind} {item.key} of {item.source}"
        return item.but(text=excerpt(item.text, wanted, characters, whole), cut=True)
    messages = list(item.messages)
    sizes = [len(message["content"] or "") for message in messages]
    characters -= len(item.text) - sum(sizes)  # a call's arguments must stay valid JSON
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        share = characters // (len(sizes) - done)
        if sizes[at] > max(share, 100):
            whole = f"message {item.indexes[at]} of {item.source}"
            messages[at] = messages[at] | {"content": excerpt(messages[at]["content"], wanted, share, whole)}
        characters -= len(messages[at]["content"] or "")
    text = "\n".join(map(spelled_out, messages))
    return item.but(messages=tuple(messages), text=text, cut=True) if len(text) < len(item.text) else item


def excerpt(text: str, wanted: frozenset[str], characters: int, whole: str) -> str:
    """The passages that best match the terms, in their order, and where to find the rest."""
    reference = f"[cut from {len(text):,} characters; the whole is {whole}]"
    room = characters - len(reference)
    passages = _PASSAGE.findall(text)
    lowered = [passage.casefold() for passage in passages]
    scores = [0.0] * len(passages)
    hits = {}  # where each passage has its rarest term
    stems = {term[: max(5, len(term) - 3)] if term.isalpha() else term for term in wanted}
    holders = {stem: [at for at, passage in enumerate(lowered) if stem in passage] for stem in sorted(stems)}
    for stem in sorted(holders, key=lambda stem: -len(holders[stem])):
        for at in holders[stem]:
            hits[at] = lowered[at].index(stem)
            for near, part in ((at, 1.0), (at - 1, 0.1), (at + 1, 0.2)):
                if 0 <= near < len(scores):
                    scores[near] += part / len(holders[stem])
    chosen: dict[int, str] = {}
    for at in sorted(range(len(passages)), key=lambda at: -scores[at]):
        if len(passages[at]) + 2 > room:
            if not chosen and room > 4:
                start = max(0, hits.get(at, 0) - room // 3)
                chosen[at] = "…" * (start > 0) + passages[at][start : start + room - 4] + "…"
            break
        chosen[at] = passages[at]
        room -= len(passages[at]) + 2
    parts = [chosen[at] if at == 0 or at - 1 in chosen else f"… {chosen[at]}" for at in sorted(chosen)]
    return f"{''.join(parts).rstrip()} {reference}".lstrip()
