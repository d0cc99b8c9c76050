"""Reads memories: by relevance, or newest first."""

import numpy as np

from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine.caller import Caller
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import Match, MemoryRecord, Weights
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import rank


def search(
    caller: Caller,
    query: str,
    filter: Filter,
    *,
    limit: int,
    min_similarity: float | None,
    min_confidence: float | None,
    weights: Weights | None,
) -> list[Match]:
    check_text("query", query, MAX_QUERY_CHARS)
    limit = check_count("limit", limit, 1)
    if min_similarity is not None:
        min_similarity = check_fraction("min_similarity", min_similarity)
    least = 0.0 if min_confidence is None else check_fraction("min_confidence", min_confidence)
    if not isinstance(weights, Weights | None):
        raise InvalidInputError("weights must be a langmem_tools.Weights.")
    runtime = caller.runtime
    runtime.check_usable()
    now = runtime.now()
    parsed = parse_query(query, runtime.embedder, now)
    with runtime.session() as session:
        ranked = rank(
            parsed,
            caller.select(session, filter, now),
            weights=weights or runtime.weights,
            now=now,
            limit=limit,
            min_similarity=min_similarity,
            min_confidence=least,
        )
    return [scored.as_match() for scored in ranked]


def note_access(caller: Caller, records: list[MemoryRecord]) -> None:
    if records:
        runtime, owners = caller.runtime, caller.identity.owners
        used = [(owners[record.scope], record.id) for record in records]
        runtime.store.note_uses(used, runtime.now(), runtime.settings.timeout)


def newest(caller: Caller, filter: Filter, limit: int | None, offset: int) -> list[MemoryRecord]:
    offset = check_count("offset", offset, 0)
    end = None if limit is None else offset + check_count("limit", limit, 1)
    with caller.runtime.session() as session:
        selections = caller.select(session, filter, caller.runtime.now())
        if not selections:
            return []
        slots = [np.flatnonzero(s.mask) for s in selections]
        created = np.concatenate([s.column("created")[s.mask] for s in selections])
        shelf_numbers = np.repeat(np.arange(len(slots)), [len(some) for some in slots])
        all_slots = np.concatenate(slots)
        # Among equal times, the one saved last comes first.
        order = np.argsort(created, kind="stable")[::-1][offset:end]
        return [selections[shelf_numbers[i]].table.record(all_slots[i]) for i in order]


def count(caller: Caller, filter: Filter) -> int:
    with caller.runtime.session() as session:
        selections = caller.select(session, filter, caller.runtime.now())
        return sum(s.size for s in selections)


def get(caller: Caller, id: str) -> MemoryRecord:
    with caller.runtime.session() as session:
        return caller.find(session, id, caller.runtime.now()).record


def history(caller: Caller, id: str) -> list[MemoryRecord]:
    with caller.runtime.session() as session:
        session.lock()
        owner = caller.find(session, id, caller.runtime.now()).entry.owner
        return [version.record for version in session.versions(owner, [id])]
