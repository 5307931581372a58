"""A select stage that also matches by meaning. It needs the `semantic` extra."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from statistics import median
from typing import Any
from weakref import WeakKeyDictionary

from coagent import checks
from coagent.context.index import Index
from coagent.context.items import Item
from coagent.context.relevance import Scores, best, by_words, favoured, scaled, seed_count, spread, total
from coagent.context.request import Corpus, Request
from coagent.context.selection import candidates
from coagent.errors import InvalidState

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RERANK_WEIGHT = 0.5
READ = 2000  # characters of an item; the models stop reading at about that point

_models_in_use = threading.Lock()  # their tokenizers are not safe to share between threads


class Semantic:
    """Pass one as `select=`. Models are named as on the Hugging Face hub, or by folder, and load once."""

    def __init__(
        self, embedder: str = EMBEDDER, reranker: str | None = RERANKER, *, rerank: int = 24
    ) -> None:
        if find_spec("sentence_transformers") is None:
            raise InvalidState(
                'Semantic needs its extra. In coagent\'s folder, run: pip install ".[semantic]"'
            )
        self._embedder = checks.name(embedder, "embedder")
        self._reranker = None if reranker is None else checks.name(reranker, "reranker")
        self._rerank = checks.integer(rerank, "rerank", minimum=1)

    def __call__(self, items: Sequence[Item], request: Request) -> list[Item]:
        with _models_in_use:
            relevances = [self._relevance(corpus, request) for corpus in request.corpora]
        return candidates(items, request, relevances)

    def _relevance(self, corpus: Corpus, request: Request) -> Scores:
        query = request.query[-READ:]
        if not corpus.items or not query.strip():
            return {}
        similar = _above_median(_embeddings(self._embedder).similarities(corpus, query))
        scores = total([by_words(corpus, request), _shared(corpus, similar, request)])
        scores = scaled(favoured(corpus, query, scores))
        if self._reranker and (rows := best(scores, self._rerank)):
            judged = _rerank(self._reranker, query, [corpus.items[row].searchable[:READ] for row in rows])
            better = _above_median(dict(zip(rows, judged, strict=True)))
            scores = total([scores, scaled(_shared(corpus, better, request), RERANK_WEIGHT)])
        return scaled(scores)


class _Embeddings:
    """One model's vectors for each corpus, kept as long as its index is."""

    def __init__(self, name: str) -> None:
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(name)
        self._vectors: WeakKeyDictionary[Index, Any] = WeakKeyDictionary()
        self._memory: dict[str, Any] = {}  # by text, since one changed fact makes a new index

    def similarities(self, corpus: Corpus, query: str) -> Scores:
        import numpy

        vectors = self._vectors.get(corpus.index)
        known = 0 if vectors is None else len(vectors)
        if known < len(corpus.items):
            # Names would outweigh the subject, and speakers are favoured by other means.
            pairs = zip(corpus.items[known:], corpus.index.speakers[known:], strict=False)
            texts = [_without(speaker, item.searchable[:READ]) for item, speaker in pairs]
            new = self._encode(texts) if corpus.is_thread else self._remembered(texts)
            vectors = numpy.array(new) if vectors is None else numpy.concatenate([vectors, new])
            self._vectors[corpus.index] = vectors
        for speaker in corpus.index.known_speakers:
            if speaker and speaker in query.casefold():
                query = re.sub(rf"\b{re.escape(speaker)}(?:'s)?\b", "", query, flags=re.IGNORECASE)
        found = self._vectors[corpus.index][: len(corpus.items)] @ self._encode([query])[0]
        return dict(enumerate(found.tolist()))

    def _remembered(self, texts: list[str]) -> list[Any]:
        missing = [text for text in texts if text not in self._memory]
        self._memory.update(zip(missing, self._encode(missing), strict=True))
        found = [self._memory[text] for text in texts]
        if len(self._memory) > 20_000 + len(texts):
            self._memory = dict(zip(texts, found, strict=True))
        return found

    def _encode(self, texts: list[str]) -> Any:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)


_embeddings = cache(_Embeddings)


@cache
def _cross_encoder(name: str) -> Any:
    from sentence_transformers import CrossEncoder

    return CrossEncoder(name)


@lru_cache(maxsize=8)
def _judged(name: str, query: str) -> dict[str, float]:
    """Kept by text, since an agent asks with one query at each step of a tool loop."""
    return {}


def _rerank(name: str, query: str, texts: Sequence[str]) -> list[float]:
    judged = _judged(name, query)
    if missing := sorted(set(texts) - judged.keys(), key=lambda text: (len(text), text)):
        pairs = [(query, text) for text in missing]
        scores = _cross_encoder(name).predict(pairs, batch_size=8, show_progress_bar=False)
        judged.update(zip(missing, map(float, scores), strict=True))
    return [judged[text] for text in texts]


def _without(speaker: str, text: str) -> str:
    opening, colon, rest = text.partition(": ")
    return rest if speaker and colon and opening.casefold().endswith(speaker) else text


def _above_median(scores: Scores) -> Scores:
    middle = median(scores.values())
    return scaled({row: score - middle for row, score in scores.items() if score > middle})


def _shared(corpus: Corpus, scores: Scores, request: Request) -> Scores:
    return spread(corpus, [scores], set(best(scores, seed_count(request)))) if corpus.is_thread else scores
