"""How well each item of a corpus matches a query, with no model. Scores are by row."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest

from coagent.context.request import Corpus, Request
from coagent.context.words import query_terms, terms, words

Scores = dict[int, float]

# These bound a call's work, so that it does not grow with its thread.
SCORED_TERMS = 24  # the rarest
POSTINGS = 2000  # scored for a query's terms, rarest first
NEWEST_POSTINGS = 50  # scored for each term after those
FEEDBACK_POSTINGS = 600

PREFIX, PREFIX_WEIGHT = 5, 0.6  # "mentorship" finds "mentoring"
FEEDBACK_TURNS, FEEDBACK_TERMS, FEEDBACK_WEIGHT = 5, 12, 0.4
AFTER = (0.5, 0.4, 0.3, 0.2, 0.15, 0.1)  # of a turn's score, for the turns that follow it
BEFORE = tuple(0.8 * part for part in AFTER)
ANSWER = 0.75  # for the turn that follows a question
FAVOUR = 2

_NEIGHBOURS = [(0, 1.0), *enumerate(AFTER, 1), *((-away, part) for away, part in enumerate(BEFORE, 1))]
_ASKS_WHEN = re.compile(r"\s*(?:when|how long|(?:in |on )?(?:what|which) (?:date|day|month|year))\b", re.I)
_SAYS_WHEN = re.compile(
    r"\b(?:yesterday|tomorrow|tonight|ago|last|next|recently|weekend|(?:week|month|year|\w*day)s?|(?:19|20)\d\d)\b"
)


def relevance(corpus: Corpus, request: Request) -> Scores:
    """The best match scores 1, and what does not match is left out."""
    return scaled(favoured(corpus, request.query, by_words(corpus, request)))


def seed_count(request: Request) -> int:
    """How many of the best turns share their score with their neighbours."""
    return 40 + request.budget // 32


def by_words(corpus: Corpus, request: Request) -> Scores:
    found = matches(corpus, request.query)
    if not corpus.is_thread:
        return scaled(total(found))
    direct = total(found)
    seeds = best(direct, seed_count(request))
    if seeds:
        leading = favoured(corpus, request.query, {row: direct[row] for row in seeds})
        related = scaled(_feedback(corpus, request.query, leading), FEEDBACK_WEIGHT * direct[seeds[0]])
        found.append(related)
        seeds += best(related, len(seeds) // 2)
    return scaled(spread(corpus, found, set(seeds)))


def matches(corpus: Corpus, query: str) -> list[Scores]:
    """The BM25 scores for each of the query's terms."""
    index, found, allowance = corpus.index, [], POSTINGS
    counts = sorted((index.count(term), term) for term in query_terms(query))
    absent = sum(count == 0 for count, _ in counts)  # these may yet match by their prefix
    for count, term in counts[: absent + SCORED_TERMS]:
        scores = index.scores(term, count, limit=count if count <= allowance else NEWEST_POSTINGS)
        allowance -= len(scores)
        if len(term) >= PREFIX and term.isalpha() and count <= allowance:
            similar = index.count(term[:PREFIX], prefix=True)
            if count < similar <= allowance // 2:
                more = index.scores(term[:PREFIX], similar, limit=similar, prefix=True)
                scores = {row: PREFIX_WEIGHT * score for row, score in more.items()} | scores
                allowance -= similar
        found.append(_within(corpus, scores))
    return found


def _feedback(corpus: Corpus, query: str, leading: Scores) -> Scores:
    """Search again with the rare words of the best turns, for those that say it in other words."""
    index, weights = corpus.index, defaultdict[str, float](float)
    asked = set(terms(query))
    for row in best(leading, FEEDBACK_TURNS):
        for term in dict.fromkeys(terms(corpus.items[row].text[:400])):
            if term not in asked and term not in index.known_speakers:
                weights[term] += leading[row]
    counts = {term: count for term in weights if (count := index.count(term, limit=FEEDBACK_POSTINGS)) > 1}
    weights = defaultdict(float, {term: weights[term] * index.rarity(counts[term]) for term in counts})
    found, allowance = [], FEEDBACK_POSTINGS
    for term in nlargest(FEEDBACK_TERMS, weights, key=weights.__getitem__):
        if counts[term] < allowance:
            allowance -= counts[term]
            scores = index.scores(term, counts[term], limit=counts[term])
            found.append({row: score * weights[term] for row, score in scores.items()})
    return _within(corpus, total(found))


def spread(corpus: Corpus, found: Iterable[Scores], seeds: set[int]) -> Scores:
    """A turn gets each term's best score nearby: many terms close by count, one term repeated does not."""
    nearby = []
    for scores in found:
        near: Scores = {}
        for row in seeds.intersection(scores):
            score = scores[row]
            for offset, part in _NEIGHBOURS:
                if part * score > near.get(row + offset, 0):
                    near[row + offset] = part * score
            if "?" in corpus.items[row].text[-400:]:
                near[row + 1] = max(near[row + 1], ANSWER * score)
        nearby.append(near)
    return _within(corpus, total(nearby))


def favoured(corpus: Corpus, query: str, scores: Scores) -> Scores:
    """More for the turns of a speaker whom the query names, and for times when it asks for one."""
    asked, speakers = set(words(query)), corpus.index.speakers
    named = {speaker for speaker in corpus.index.known_speakers if speaker.partition(" ")[0] in asked}
    scores = {row: score * FAVOUR if speakers[row] in named else score for row, score in scores.items()}
    if _ASKS_WHEN.match(query):
        for row in best(scores, 200):
            if _SAYS_WHEN.search(corpus.items[row].text[:1000].lower()):
                scores[row] *= FAVOUR
    return scores


def total(parts: Iterable[Scores]) -> Scores:
    summed: Scores = {}
    for scores in parts:
        shared = {row: summed[row] + scores[row] for row in summed.keys() & scores.keys()}
        summed |= scores
        summed |= shared
    return summed


def best(scores: Scores, count: int) -> list[int]:
    """Of equals, the newest."""
    return sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)[:count]


def scaled(scores: Scores, top: float = 1.0) -> Scores:
    factor = top / (max(scores.values(), default=0) or 1)
    return {row: score * factor for row, score in scores.items()}


def _within(corpus: Corpus, scores: Scores) -> Scores:
    """Without rows past either end. Another call may have added to the index since this one read it."""
    size = len(corpus.items)
    if scores and (min(scores) < 0 or max(scores) >= size):
        return {row: score for row, score in scores.items() if 0 <= row < size}
    return scores
