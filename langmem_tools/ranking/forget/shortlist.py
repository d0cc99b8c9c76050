"""The memories closest to what a request names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Calibration, Embedder, Encoded, unit
from langmem_tools.embedding.windows import windows
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.request import Target
from langmem_tools.ranking.forget.wording import Wording, read
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.signals import Vocabulary

_SHORTLIST = 8
_SHORTLIST_OF_A_SWEEP = 16
_WEIGHT_OF_WORDS = 0.4
_WEIGHT_OF_PLAIN_VECTOR = 0.3


class Close(NamedTuple):
    entry: Entry
    # The cosine with the target, on the built-in model's scale.
    meaning: float
    # Meaning and shared words together.
    closeness: float


@dataclass(frozen=True, eq=False)
class Memory:
    """A shortlisted memory. Of a long one, this is the window closest to the target."""

    close: Close
    wording: Wording
    vector: Floats
    # How much of each of the target's words it holds.
    held: Floats


class Search:
    """One target, weighed against the memories that it may name."""

    def __init__(
        self, target: Target, weights: Floats, embedder: Embedder, candidates: Sequence[Candidates]
    ) -> None:
        self.target, self.weights, self._embedder = target, weights, embedder
        self.calibration: Calibration = embedder.calibration()
        self.size = sum(some.size for some in candidates)
        wording = target.wording
        self._vocabulary = Vocabulary(wording.passage.terms, candidates)
        self.rarity = np.array([self._vocabulary.rarity[w.terms[0]] for w in wording.words])
        self.holders = np.array([self._vocabulary.counts[w.terms[0]] for w in wording.words])
        self.shares = weights * self.rarity / max(weights @ self.rarity, 1e-9)
        vector = wording.passage.encoded.vector
        if wording.states.size:
            vector = unit(unit(self.shares @ wording.states) + _WEIGHT_OF_PLAIN_VECTOR * vector)
        self._direction = self.calibration.direction(vector)
        count = _SHORTLIST_OF_A_SWEEP if target.phrasing.sweeping else _SHORTLIST
        found = [close for some in candidates for close in self._closest(some, count)]
        self.closest = sorted(found, key=lambda close: -close.closeness)[:count]

    def _closest(self, candidates: Candidates, count: int) -> list[Close]:
        slots = np.flatnonzero(candidates.mask)
        if not len(slots):
            return []
        meaning = np.minimum(candidates.cosines(self._direction), 1)
        closeness = meaning.copy()
        for word, share in zip(self.target.wording.words, self.shares, strict=True):
            closeness += (
                _WEIGHT_OF_WORDS * share * self._vocabulary.coverage(word.terms, candidates)
            )
        return [
            Close(candidates.entries[slot], float(meaning[slot]), float(closeness[slot]))
            for slot in slots[highest(closeness[slots], count)]
        ]

    def shortlist(self) -> list[Memory]:
        """The closest memories, read word by word."""
        texts, vectors = [], []
        for close in self.closest:
            stored = close.entry.embedding.vectors.astype(np.float32)
            best, parts = np.argmax(stored @ self._direction), windows(_text(close))
            texts.append(parts[best * len(parts) // len(stored)])
            vectors.append(stored[best])
        encoded = [Encoded(vector) for vector in vectors]
        if texts and self.target.wording.states.size:
            encoded = self._embedder.encode(texts, query=True)
        wordings = read(texts, encoded, self._embedder)
        return [
            Memory(close, wording, vector, self.target.wording.held_by(wording))
            for close, wording, vector in zip(self.closest, wordings, vectors, strict=True)
            if wording.words
        ]


def _text(close: Close) -> str:
    return searchable_text(close.entry.record)
