"""Users' values, case files and runs as the page shows them: as text, and bounded in size."""

import json
from collections.abc import Callable, Collection
from itertools import islice
from typing import Any, TypeVar

from coagent import Case, Fact, Question, StepInfo
from coagent.plain import clip, fields, plain

Item = TypeVar("Item")
Data = dict[str, Any]

CHARACTERS = 10_000
ONE_LINE = 60


def value(held: object) -> Data:
    """Text is made here, since JavaScript would round large numbers. The type tells 40 from "40"."""
    if isinstance(held, bytes):
        text = repr(held[:CHARACTERS])
    elif isinstance(data := plain(held), str):
        text = data
    else:
        pieces = json.JSONEncoder(ensure_ascii=False, indent=2).iterencode(data)
        text = "".join(islice(pieces, CHARACTERS + 1))
        text = json.dumps(data, ensure_ascii=False) if len(text) <= ONE_LINE else text
    kind = "None" if held is None else type(held).__name__
    return {"text": clip(text, CHARACTERS), "type": kind, "clipped": len(text) > CHARACTERS}


def page(items: Collection[Item], limit: int, show: Callable[[Item], object] = lambda item: item) -> Data:
    return {"items": [show(item) for item in islice(items, limit)], "total": len(items)}


def _fact(fact: Fact) -> Data:
    source = fact.source and clip(fact.source, CHARACTERS)
    return {**fields(fact, "id", "author", "time", "expires"), "value": value(fact.value), "source": source}


def field(case: Case, name: str, limit: int) -> Data:
    return {"field": name, "values": page(case.values(name), limit, _fact)}


def case(held: Case, limit: int) -> Data:
    conflicts = held.conflicts()
    agreed = [name for name in held.fields() if name not in conflicts]
    others: list[tuple[str, Callable[[str], object]]] = [
        *((name, lambda name: str(held.text(name))) for name in held.texts()),
        *((name, held.members) for name in held.sets()),
        *((name, held.count) for name in held.counters()),
    ]
    return {
        "name": held.name,
        "conflicts": page(conflicts, limit, lambda name: field(held, name, limit)),
        "facts": page(agreed, limit, lambda name: field(held, name, limit)),
        "others": page(others, limit, lambda other: {"name": other[0], "value": value(other[1](other[0]))}),
        "notes": page(
            held.notes()[::-1],
            limit,
            lambda note: {**fields(note, "id", "author", "time"), "value": value(note.text)},
        ),
    }


def question(asked: Question) -> Data:
    rejected = asked.rejected and clip(asked.rejected, CHARACTERS)
    return {
        **fields(asked, "run", "name", "time", "expires"),
        "prompt": value(asked.prompt),
        "rejected": rejected,
    }


def step(info: StepInfo) -> Data:
    return {
        **fields(info, "name", "kind", "status", "author", "time"),
        "errors": [clip(error, CHARACTERS) for error in info.errors],
        "result": None if info.result is None else value(info.result),
    }
