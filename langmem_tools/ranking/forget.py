"""Which memories a forget request names."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from langmem_tools.embedding import Embedder
from langmem_tools.models import ForgetMatch
from langmem_tools.ranking.indexes import VectorIndex
from langmem_tools.ranking.query import Query, parse_query
from langmem_tools.shelf import Selection

Request = Query


def parse_request(text: str, embedder: Embedder, now: datetime) -> Request:
    return parse_query(text, embedder, now)


def match_request(request: Request, selections: Sequence[Selection]) -> list[ForgetMatch]:
    """The memories that the request may name, best first."""
    matches = []
    for shelf, mask in selections:
        cosines = shelf.index(VectorIndex).cosines(request.vector)
        for slot in np.flatnonzero(mask & (cosines > 0.35)):
            record = shelf.record(slot)
            exact = record.content.strip().casefold() == request.text.strip().casefold()
            best = cosines[slot] > max(0.5, cosines[mask].max() - 0.03)
            matches.append(ForgetMatch(memory=record, score=1 if exact else 0.8 if best else 0.5))
    return sorted(matches, key=lambda match: -match.score)
