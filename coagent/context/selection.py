"""Stage 1: which items may go in, scored by relevance and salience."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

from coagent.context.items import Item
from coagent.context.relevance import Scores, best, relevance
from coagent.context.request import Corpus, Request, last_asked

# What an item is worth whatever the query, where the best match is worth 1.
SALIENCE = {"task": 4.0, "attempt": 1.5, "input": 1.5, "summary": 1.5, "conflict": 0.5, "record": 0.3,
            "string": 0.3, "fact": 0.2, "expired": 0.2, "turn": 0.0}  # fmt: skip
OTHER_SALIENCE = 0.1
LONG_TOKEN = (
    7  # characters: more than tokenizers average, so that a shortlist is too long rather than too short
)


async def select(items: Sequence[Item], request: Request) -> list[Item]:
    return candidates(items, request, [relevance(corpus, request) for corpus in request.corpora])


def candidates(items: Sequence[Item], request: Request, relevances: Sequence[Scores]) -> list[Item]:
    """Of each thread, more of its best and its latest turns than the budget can hold. All other items."""
    found = []
    for corpus, scores in zip(request.corpora, relevances, strict=True):
        rows = _shortlist(corpus, scores, request) if corpus.is_thread else range(len(corpus.items))
        for row in rows:
            item, score = corpus.items[row], scores.get(row, 0.0)
            salience = SALIENCE.get(item.kind, OTHER_SALIENCE)
            reason = "relevant" if score or item.score else "recent" if corpus.is_thread else "salient"
            found.append(item.but(score=max(item.score, score) + salience, reason=reason))
    if len(items) < sum(
        len(corpus.items) for corpus in request.corpora
    ):  # a caller's stage has filtered them
        offered = {item.place for item in items}
        return [item for item in found if item.place in offered]
    return found


def _shortlist(corpus: Corpus, scores: Scores, request: Request) -> list[int]:
    budget = request.budget
    rows: set[int] = set()
    texts: set[str] = set()

    def add(wanted: Iterable[int], room: float) -> float:
        for row in islice(wanted, 16 + budget // 2):
            text = corpus.items[row].text
            if text not in texts:  # a repeat will be dropped
                room -= 1 + min(len(text), budget) / LONG_TOKEN
            rows.add(row)
            texts.add(text)
            if room < 0:
                break
        return room

    latest = range(corpus.summarized, len(corpus.items))[::-1]
    add(latest, budget * request.latest_share + budget / LONG_TOKEN)
    if asked := last_asked(corpus.items[corpus.summarized :]):
        rows.update((asked.place[1], max(asked.place[1] - 1, corpus.summarized)))
        add(latest[: latest.start - asked.place[1]], budget)
    if add(best(scores, len(scores)), budget) > 0:
        add(latest, budget)
    return sorted(rows)
