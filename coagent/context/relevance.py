"""How well each item of a corpus matches a query, with no model. Scores are by row, and at most 1."""

from __future__ import annotations

from collections import defaultdict

from coagent.context.request import Corpus
from coagent.context.words import terms, words

Scores = dict[int, float]

QUERY_TERMS = 256
POSTINGS = 3000  # scored for one query, so that a call's cost does not grow with its thread
SPREAD = {-2: 0.25, -1: 0.5, 1: 0.5, 2: 0.25}


def relevance(corpus: Corpus, query: str) -> Scores:
    scores = matches(corpus, query)
    return scaled(favour_speakers(corpus, query, spread(corpus, scores)))


def matches(corpus: Corpus, query: str) -> Scores:
    index, scores = corpus.index, defaultdict[int, float](float)
    wanted = list(dict.fromkeys(terms(query)))[:QUERY_TERMS]
    allowance = POSTINGS
    for count, term in sorted((index.count(term), term) for term in wanted):
        if count and allowance > 0:
            for row, score in index.scores(term, count, limit=allowance).items():
                scores[row] += score
            allowance -= count
    return {row: score for row, score in scores.items() if row < len(corpus.items)}


def spread(corpus: Corpus, scores: Scores) -> Scores:
    if not corpus.is_thread:
        return scores
    total = defaultdict(float, scores)
    for row, score in scores.items():
        for offset, part in SPREAD.items():
            total[row + offset] += part * score
    return {row: score for row, score in total.items() if 0 <= row < len(corpus.items)}


def favour_speakers(corpus: Corpus, query: str, scores: Scores) -> Scores:
    named = corpus.index.known_speakers.intersection(words(query))
    speakers = corpus.index.speakers
    return {row: score * (2 if speakers[row] in named else 1) for row, score in scores.items()}


def scaled(scores: Scores) -> Scores:
    best = max(scores.values(), default=0) or 1
    return {row: score / best for row, score in scores.items()}
