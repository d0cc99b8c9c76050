"""From similarities to results: the default threshold, recency, use and confidence."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Entry
from langmem_tools.models import Match, Weights
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.indexes import Floats, Slots
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.signals import own_matches, similarities
from langmem_tools.ranking.table import Mask
from langmem_tools.ranking.tuning import Threshold

# The number of uses at which frequency reaches 0.5.
_HALF_USES = 10
# The more memories, the closer one of them comes by chance. What the threshold adds for that,
# by the size of the store:
_CHANCE = {1: -0.08, 8: -0.07, 40: 0.0, 2_000: 0.15}
# It adds nothing for a match that stands out: one with fewer than this many others this near.
_CROWD, _NEAR = 10, 0.2
_LOG_SIZES, _RISES = np.log(list(_CHANCE)), np.array(list(_CHANCE.values()))


class Scored(NamedTuple):
    entry: Entry
    confidence: float
    similarity: float
    recency: float
    frequency: float

    def as_match(self, now: datetime) -> Match:
        scores = dict(zip(self._fields[1:], self[1:], strict=True))
        return Match.model_validate({"memory": self.entry.record_at(now), **scores})


def rank(
    query: Query,
    candidates: Sequence[Candidates],
    *,
    weights: Weights,
    now: datetime,
    limit: int,
    min_similarity: float | None,
    min_confidence: float,
) -> list[Scored]:
    """The best matches, highest confidence first. No `min_similarity` means the default one."""
    candidates = [some for some in candidates if some.mask.any()]
    if not candidates:
        return []
    own = own_matches(query, candidates, fitted.SEARCH)
    similar = similarities(own, query, candidates, fitted.SEARCH)
    if min_similarity is None:
        passing = relevant(own, similar, candidates, fitted.THRESHOLD)
    else:
        passing = [similarity >= np.float64(min_similarity) for similarity in similar]
    rows: list[tuple[list[float], int, Candidates]] = []
    for some, similarity, passed in zip(candidates, similar, passing, strict=True):
        slots = np.flatnonzero(some.mask & passed)
        columns = (similarity, *map(some.column, ("updated", "uses", "pinned")))
        scores = _scores([column[slots] for column in columns], weights, now)
        best = highest(scores[0], limit)
        rows += zip(scores.T[best].tolist(), slots[best].tolist(), [some] * len(best), strict=True)
    # Of equal matches, the one saved last comes first.
    rows.sort(key=lambda row: (row[0][0], row[1]), reverse=True)
    return [
        Scored(some.entries[slot], *scores)
        for scores, slot, some in rows[:limit]
        if scores[0] >= min_confidence
    ]


def score(entry: Entry, similarity: float, weights: Weights, now: datetime) -> Scored:
    """One memory's scores, had it matched this well."""
    record = entry.record
    columns = (similarity, record.updated_at.timestamp(), record.access_count, record.pinned)
    return Scored(
        entry, *_scores([np.array([value]) for value in columns], weights, now)[:, 0].tolist()
    )


def relevant(
    own: Sequence[Floats],
    similar: Sequence[Floats],
    candidates: Sequence[Candidates],
    threshold: Threshold,
) -> list[Mask]:
    """The slots that pass the default threshold.

    None does unless the best match is better than chance gives in a store of this size. Weaker
    matches may then follow it, since a task needs several memories and resembles few of them.
    """
    size = sum(some.size for some in candidates)
    best = max(float(match.max()) for match in own)
    rise = rise_by_chance(size)
    if sum(np.count_nonzero(match > best - _NEAR) for match in own) < _CROWD:
        rise = min(rise, 0)
    needed = threshold.best + rise
    floor = max(threshold.rest, threshold.share_of_best * best) if best >= needed else math.inf
    return [np.maximum(*matches) >= floor for matches in zip(own, similar, strict=True)]


def rise_by_chance(size: int) -> float:
    """How much closer the best match comes by chance in a store of this size than in one of 40."""
    return float(np.interp(math.log(size), _LOG_SIZES, _RISES))


def highest(values: NDArray[np.floating], count: int) -> Slots:
    """The indexes of the `count` highest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]


def _scores(
    columns: Sequence[NDArray[Any]], weights: Weights, now: datetime
) -> NDArray[np.float64]:
    """Rows of confidence, similarity, recency and frequency, with a column for each memory."""
    similarity, updated, uses, pinned = columns
    age = np.maximum(now.timestamp() - updated, 0)
    scores = np.empty((4, len(similarity)))
    scores[1] = similarity
    scores[2] = np.where(pinned, 1, np.exp2(-age / weights._seconds))
    scores[3] = uses / (uses + _HALF_USES)
    total = weights.similarity * scores[1] + weights.recency * scores[2]
    scores[0] = np.minimum(total + weights.frequency * scores[3], 1)
    return scores
