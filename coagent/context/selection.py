"""Stage 1: which items may go in, scored by relevance and salience."""

from __future__ import annotations

from collections.abc import Sequence

from coagent.context.items import Item
from coagent.context.relevance import Scores, relevance
from coagent.context.request import Corpus, Request

# What an item is worth whatever the query, where the best match is worth 1.
SALIENCE = {"task": 4.0, "attempt": 1.5, "input": 1.5, "summary": 1.5, "conflict": 0.5, "record": 0.3,
            "string": 0.3, "fact": 0.2, "expired": 0.2, "turn": 0.0}  # fmt: skip
OTHER_SALIENCE = 0.1


async def select(items: Sequence[Item], request: Request) -> list[Item]:
    return candidates(items, request, [relevance(corpus, request.query) for corpus in request.corpora])


def candidates(items: Sequence[Item], request: Request, relevances: Sequence[Scores]) -> list[Item]:
    """Of each thread, more of its best and its latest turns than the budget can hold. All other items."""
    found = []
    enough = 16 + request.budget // 12
    for corpus, scores in zip(request.corpora, relevances, strict=True):
        rows = _shortlist(corpus, scores, enough, request) if corpus.is_thread else range(len(corpus.items))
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


def _shortlist(corpus: Corpus, scores: Scores, enough: int, request: Request) -> list[int]:
    rows = set(sorted(scores, key=lambda row: (scores[row], row))[-enough:])
    room = request.budget
    for row in reversed(range(corpus.summarized, len(corpus.items))):
        rows.add(row)
        room -= 1 + min(len(corpus.items[row].text), request.budget) / 12  # fewer tokens than it can cost
        if room < 0:
            break
    return sorted(rows)
