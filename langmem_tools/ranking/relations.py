"""What a new memory has to do with earlier ones."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Embedder
from langmem_tools.language.words import ATTITUDES, terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.search import highest

_MAX_RELATED = 3
# Cosines on the built-in model's scale, from which two memories count as related.
_CLOSE = 0.45
_CLOSE_WITH_A_SHARED_WORD = 0.3
_ROWS_AT_ONCE = 128

Kind = Literal["related", "restates", "may_outdate", "outdates"]


class Relation(NamedTuple):
    """An earlier memory, what the new one does to it, and how sure that is, in 0..1."""

    entry: Entry
    kind: Kind
    score: float


def find_relations(
    new: Sequence[Entry], stored: Candidates, embedder: Embedder
) -> list[list[Relation]]:
    """For each new memory, its relations with the stored ones and the new ones before it."""
    calibration = embedder.calibration()
    vectors = np.array([entry.embedding.vectors[0] for entry in new], np.float32)
    earlier = stored.vectors if len(stored.mask) else vectors[:0]
    mask, size = np.concatenate([stored.mask, np.ones(len(new), np.bool_)]), len(earlier)
    relations = []
    for start in range(0, len(new), _ROWS_AT_ONCE):
        directions = calibration.direction(vectors[start : start + _ROWS_AT_ONCE])
        # For one save, BLAS's threads would cost the next embedding more than they gain here.
        to_stored = (
            np.vecdot(earlier, directions)[None] if len(new) == 1 else directions @ earlier.T
        )
        for number, row in enumerate(np.hstack([to_stored, directions @ vectors.T]), start):
            close = np.flatnonzero(((row >= _CLOSE_WITH_A_SHARED_WORD) & mask)[: size + number])
            found = []
            for slot in sorted(close[highest(row[close], _MAX_RELATED)], key=lambda at: -row[at]):
                other = stored.entries[slot] if slot < size else new[slot - size]
                is_close = calibration.reliable and row[slot] >= _CLOSE
                if is_close or _terms(new[number]) & _terms(other):
                    found.append(Relation(other, "related", float(row[slot])))
            relations.append(found)
    return relations


def _terms(entry: Entry) -> set[str]:
    return terms(searchable_text(entry.record)) - ATTITUDES
