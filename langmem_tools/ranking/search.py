"""Search results, in order of confidence."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from langmem_tools.models import Match, Weights
from langmem_tools.ranking.indexes import VectorIndex
from langmem_tools.ranking.query import Query
from langmem_tools.shelf import Selection


def rank(
    query: Query,
    selections: Sequence[Selection],
    *,
    weights: Weights,
    now: datetime,
    limit: int,
    min_similarity: float | None,
    min_confidence: float,
) -> list[Match]:
    """The best matches, highest confidence first."""
    floor = 0.2 if min_similarity is None else min_similarity
    matches = []
    for shelf, mask in selections:
        similarity = shelf.index(VectorIndex).cosines(query.vector).clip(0, 1).astype(float)
        age = np.maximum(now.timestamp() - shelf.column("updated"), 0)
        recency = np.where(shelf.column("pinned"), 1.0, 0.5 ** (age / weights._seconds))
        frequency = shelf.column("uses") / (shelf.column("uses") + 5)
        confidence = weights.similarity * similarity + weights.recency * recency
        confidence = np.minimum(confidence + weights.frequency * frequency, 1)
        slots = np.flatnonzero(mask & (similarity >= floor) & (confidence >= min_confidence))
        matches += [
            Match(
                memory=shelf.record(slot),
                confidence=confidence[slot],
                similarity=similarity[slot],
                recency=recency[slot],
                frequency=frequency[slot],
            )
            for slot in slots[np.argsort(-confidence[slots])[:limit]]
        ]
    return sorted(matches, key=lambda match: -match.confidence)[:limit]
