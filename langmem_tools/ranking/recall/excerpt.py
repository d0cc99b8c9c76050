"""The passage of a long memory that best answers a message."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Embedder
from langmem_tools.language.parts import WINDOW_BYTES, sentences, windows
from langmem_tools.language.words import terms, words
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.search import SIGNALS, highest
from langmem_tools.ranking.table import Floats

# Only this many sentences are embedded for their shared words, beside those of the best windows.
_BY_WORDS, _WINDOWS = 4, 2
_FEWEST_WORDS = 8


def best_passage(
    entry: Entry, query: Query, embedder: Embedder, fits: Callable[[str], bool]
) -> str | None:
    """The best sentence, with as many around it as fit. It is a part of the content, verbatim."""
    content = entry.record.content
    said = sentences(content)
    if len(said) < 2:
        return None
    spans, end = [], 0
    for sentence in said:
        start = content.index(sentence, end)
        spans.append((start, end := start + len(sentence)))
    first = last = _best_sentence(entry, said, query, embedder)
    if not fits(said[first]):
        return _best_words(said[first], query, fits)

    def can_span(first: int, last: int) -> bool:
        if first < 0 or last == len(spans):
            return False
        text = content[spans[first][0] : spans[last][1]]
        return len(text) <= WINDOW_BYTES and fits(text)

    while True:
        before = (first, last)
        last += can_span(first, last + 1)
        first -= can_span(first - 1, last)
        if (first, last) == before:
            return content[spans[first][0] : spans[last][1]]


def _best_sentence(entry: Entry, said: Sequence[str], query: Query, embedder: Embedder) -> int:
    asked = set(query.terms)
    shared = [terms(sentence) & asked for sentence in said]
    holders = Counter(term for some in shared for term in some)
    by_words = np.array([sum(1 / holders[term] for term in some) for some in shared])
    directions = query.calibration.direction(np.array([p.encoded.vector for p in query.passages]))

    def closeness(vectors: Floats) -> Floats:
        closest: Floats = np.vecdot(vectors[:, None], directions).max(axis=1)
        return closest

    texts, vectors = windows(searchable_text(entry.record)), entry.embedding.vectors
    best = highest(closeness(vectors.astype(np.float32)), _WINDOWS)
    near = " ".join(texts[at * len(texts) // len(vectors)] for at in best.tolist())
    places = {sentence: at for at, sentence in enumerate(said) if sentence in near}
    places |= {said[at]: at for at in highest(by_words, _BY_WORDS).tolist()}
    meaning = closeness(np.array([one.vector for one in embedder.encode(list(places))]))
    share, chosen = SIGNALS.words, list(places.values())
    scores = (1 - share) * meaning + share * by_words[chosen] / max(len(holders), 1)
    return chosen[int(scores.argmax())]


def _best_words(sentence: str, query: Query, fits: Callable[[str], bool]) -> str | None:
    """As much of a sentence as fits, from just before its first word that the query has."""
    said, asked = words(sentence), set(query.terms)
    found = next((at for at, word in enumerate(said) if asked.intersection(word.terms)), 0)
    said = said[max(min(found - 2, len(said) - _FEWEST_WORDS), 0) :]
    runs = (
        sentence[said[0].start : word.start + len(word.text)]
        for word in reversed(said[_FEWEST_WORDS - 1 :])
    )
    return next(filter(fits, runs), None)
