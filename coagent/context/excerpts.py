"""Cutting a long text to the passages that match a query."""

from __future__ import annotations

import re
from dataclasses import dataclass

from coagent.context.words import query_terms

SHORTEST = 60  # characters; less tells the reader nothing
_PASSAGE = re.compile(
    r".{30,240}?(?:\n|[.!?] |[\u3002\uff01\uff1f]|\},? ?)|.{1,239}(?:\s|$)|.{1,240}", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class _Ranking:
    passages: list[str]
    order: list[int]  # best first
    hits: dict[int, int]  # where in each passage its rarest term is


class Excerpts:
    """For one query. A text is ranked once, however many lengths are tried."""

    def __init__(self, query: str) -> None:
        terms = query_terms(query)
        self._stems = sorted({term[: max(5, len(term) - 3)] if term.isalpha() else term for term in terms})
        self._rankings: dict[str, _Ranking] = {}

    def cut(self, text: str, characters: int, whole: str) -> str:
        """The best passages in their order, and where to find the rest."""
        if text not in self._rankings:
            self._rankings[text] = self._rank(text)
        ranking = self._rankings[text]
        reference = f"[cut from {len(text):,} characters; the whole is {whole}]"
        room = max(characters - len(reference), SHORTEST)
        chosen: dict[int, str] = {}
        for at in ranking.order:
            passage = ranking.passages[at]
            if len(passage) + 2 <= room:
                chosen[at] = passage
                room -= len(passage) + 2
            elif chosen:
                break
            else:
                start = max(0, min(ranking.hits.get(at, 0) - room // 3, len(passage) - room))
                return f"{'… ' if at or start else ''}{passage[start : start + room - 4]}… {reference}"
        parts = [chosen[at] if at == 0 or at - 1 in chosen else f"… {chosen[at]}" for at in sorted(chosen)]
        return f"{''.join(parts).rstrip()} {reference}"

    def _rank(self, text: str) -> _Ranking:
        passages = _PASSAGE.findall(text)
        lowered = [passage.casefold() for passage in passages]
        holders = {stem: [at for at, each in enumerate(lowered) if stem in each] for stem in self._stems}
        scores, hits = [0.0] * len(passages), {}
        for stem in sorted(holders, key=lambda stem: -len(holders[stem])):
            for at in holders[stem]:
                hits[at] = lowered[at].index(stem)
                for near, part in ((at, 1.0), (at - 1, 0.1), (at + 1, 0.2)):
                    if 0 <= near < len(scores):
                        scores[near] += part / len(holders[stem])
        return _Ranking(passages, sorted(range(len(passages)), key=lambda at: -scores[at]), hits)
