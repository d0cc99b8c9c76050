"""The memories closest to what a request names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Calibration, Embedder
from langmem_tools.embedding.windows import windows
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.request import Target
from langmem_tools.ranking.forget.wording import Wording
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.signals import Vocabulary

_SHORTLIST = 8
_SHORTLIST_OF_A_SWEEP = 16
_WEIGHT_OF_WORDS = 0.4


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
        self,
        target: Target,
        weights: Floats,
        embedder: Embedder,
        candidates: Sequence[Candidates],
        limit: int = 0,
    ) -> None:
        self.target, self.weights = target, weights
        self.calibration: Calibration = embedder.calibration()
        self.size = sum(some.size for some in candidates)
        wording = target.wording
        self._vocabulary = Vocabulary([t for w in wording.words for t in w.terms], candidates)
        self.rarity = np.array([self._vocabulary.rarity[w.terms[0]] for w in wording.words])
        self.holders = np.array([self._vocabulary.counts[w.terms[0]] for w in wording.words])
        self.shares = weights * self.rarity / max(weights @ self.rarity, 1e-9)
        self._direction = self.calibration.direction(target.vector)
        count = max(_SHORTLIST_OF_A_SWEEP, limit + 1) if target.phrasing.sweeping else _SHORTLIST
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
        memories = []
        for close in self.closest:
            stored = close.entry.embedding.vectors.astype(np.float32)
            best = np.argmax(stored @ self._direction)
            parts = windows(searchable_text(close.entry.record))
            wording = Wording(parts[best * len(parts) // len(stored)])
            if wording.words:
                held = self.target.wording.held_by(wording)
                memories.append(Memory(close, wording, stored[best], held))
        return memories
