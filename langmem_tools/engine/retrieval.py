"""Reads memories: by relevance, or newest first."""

from collections.abc import Iterable
from dataclasses import replace

from langmem_tools.domain.entry import Address
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine.actor import Actor
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import MemoryRecord, Weights
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import Scored, rank


def search(
    actor: Actor,
    query: str,
    filter: Filter,
    *,
    limit: int,
    min_similarity: float | None = None,
    min_confidence: float | None = None,
    weights: Weights | None = None,
) -> list[Scored]:
    check_text("query", query, MAX_QUERY_CHARS)
    limit = check_count("limit", limit, 1)
    if min_similarity is not None:
        min_similarity = check_fraction("min_similarity", min_similarity)
    least = 0.0 if min_confidence is None else check_fraction("min_confidence", min_confidence)
    if not isinstance(weights, Weights | None):
        raise InvalidInputError("weights must be a langmem_tools.Weights.")
    store, now = actor.store, actor.now()
    parsed = parse_query(query, actor.services.embedder, now)
    return rank(
        parsed,
        store.candidates(actor.owners(filter), parsed, replace(filter, now=now), limit),
        weights=weights or actor.services.weights,
        now=now,
        limit=limit,
        min_similarity=min_similarity,
        min_confidence=least,
    )


def touch(actor: Actor, records: Iterable[MemoryRecord]) -> None:
    owners = actor.identity.owners
    if used := [Address(owners[record.scope], record.id) for record in records]:
        actor.store.touch(used, actor.now())


def newest(actor: Actor, filter: Filter, limit: int | None, offset: int) -> list[MemoryRecord]:
    offset = check_count("offset", offset, 0)
    limit = None if limit is None else check_count("limit", limit, 1)
    live = replace(filter, now=actor.now())
    return [e.copy_of_record() for e in actor.store.select(actor.owners(live), live, limit, offset)]


def count(actor: Actor, filter: Filter) -> int:
    return actor.store.count(actor.owners(filter), replace(filter, now=actor.now()))


def history(actor: Actor, id: str) -> list[MemoryRecord]:
    owner = actor.find(id, actor.now()).owner
    return [version.record for version in actor.store.history(owner, [id])]
