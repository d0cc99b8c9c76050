"""Reads memories: by relevance, or newest first."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from langmem_tools.domain.entry import Address
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine import past
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.arranging import Arranger, cut
from langmem_tools.errors import InvalidInputError, NotFoundError
from langmem_tools.models import MemoryRecord, Weights
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import Scored, rank

_VERSIONS_SHOWN = 2


def search(
    actor: Actor,
    query: str,
    filter: Filter,
    *,
    limit: int,
    min_similarity: float | None = None,
    min_confidence: float | None = None,
    weights: Weights | None = None,
    for_prompt: bool = False,
) -> list[Scored]:
    """`for_prompt` leaves out what has ended, and gives a fact and its restatements one place."""
    check_text("query", query, MAX_QUERY_CHARS)
    limit = check_count("limit", limit, 1)
    if min_similarity is not None:
        min_similarity = check_fraction("min_similarity", min_similarity)
    least = 0.0 if min_confidence is None else check_fraction("min_confidence", min_confidence)
    if not isinstance(weights, Weights | None):
        raise InvalidInputError("weights must be a langmem_tools.Weights.")
    store, owners, weights = actor.store, actor.owners(filter), weights or actor.services.weights
    filter = replace(filter, now=actor.now())
    then = filter.valid_by or actor.now()
    parsed = parse_query(query, actor.services.embedder, then.astimezone(actor.zone))
    # More than is asked for, since some of it may step back or drop out.
    wanted = 2 * limit + 5
    candidates = store.candidates(owners, parsed, filter, wanted)
    if filter.valid_by:
        candidates.append(
            past.as_candidates(actor, past.versions_at(store, owners, filter, then), parsed)
        )
    ranked = rank(
        parsed,
        candidates,
        weights=weights,
        now=then,
        limit=wanted,
        min_similarity=min_similarity,
        min_confidence=least,
    )
    if filter.valid_by:
        ranked = [_under_own_id(scored) for scored in ranked]
    arranger = Arranger(store, owners, filter, weights, then)
    arranged = arranger.arrange(parsed, ranked, keep_ended=not for_prompt)
    passing = [
        s for s in arranged if s.confidence >= least and s.similarity >= (min_similarity or 0)
    ]
    if for_prompt:
        passing = _one_for_each_fact(passing)
        if parsed.about_past:
            passing = _with_versions(actor, passing, then)
    return cut(passing, limit)


def _under_own_id(scored: Scored) -> Scored:
    return scored._replace(entry=scored.entry.changed(id=scored.entry.record.id.partition(".")[0]))


def _one_for_each_fact(matches: Iterable[Scored]) -> list[Scored]:
    best: dict[Address, Scored] = {}
    for scored in matches:
        best.setdefault(Address(scored.entry.owner, scored.entry.fact_id), scored)
    return list(best.values())


def _with_versions(actor: Actor, matches: list[Scored], now: datetime) -> list[Scored]:
    """Each match, followed by the texts that it replaced, the latest first."""
    versions = past.earlier_versions(actor.store, [scored.entry for scored in matches])[::-1]
    result = []
    for scored in matches:
        own = [v.record for v in versions if v.address == scored.entry.address]
        ended = [record for record in own if record.valid_until and record.valid_until <= now]
        earlier = (replace(scored.entry, record=record) for record in ended[:_VERSIONS_SHOWN])
        result += [scored, *(scored._replace(entry=entry) for entry in earlier)]
    return result


def touch(actor: Actor, records: Iterable[MemoryRecord]) -> None:
    owners = actor.identity.owners
    if used := [Address(owners[record.scope], record.id) for record in records]:
        actor.store.touch(used, actor.now())


def newest(actor: Actor, filter: Filter, limit: int | None, offset: int) -> list[MemoryRecord]:
    offset = check_count("offset", offset, 0)
    limit = None if limit is None else check_count("limit", limit, 1)
    store, owners, now = actor.store, actor.owners(filter), actor.now()
    live = replace(filter, now=now)
    if filter.valid_by is None:
        return [entry.record_at(now) for entry in store.select(owners, live, limit, offset)]
    entries = store.select(owners, live, limit and offset + limit)
    versions = past.versions_at(store, owners, live, filter.valid_by)
    records = [entry.record_at(filter.valid_by) for entry in entries]
    records += [version.record for version in versions]
    return sorted(records, key=lambda record: record.created_at, reverse=True)[offset:][:limit]


def count(actor: Actor, filter: Filter) -> int:
    store, owners, live = actor.store, actor.owners(filter), replace(filter, now=actor.now())
    versions = past.versions_at(store, owners, live, filter.valid_by) if filter.valid_by else []
    return store.count(owners, live) + len(versions)


def history(actor: Actor, id: str) -> list[MemoryRecord]:
    versions = actor.store.history(actor.find(id, actor.now()).owner, [id])
    return sorted((version.record for version in versions), key=lambda record: record.valid_from)


def get_many(actor: Actor, ids: Collection[str]) -> list[MemoryRecord]:
    now = actor.now()
    records = [entry.record_at(now) for entry in actor.lookup(ids, now).values()] if ids else []
    for id in filter(past.names_a_version, ids):
        with suppress(NotFoundError):
            records.append(get(actor, id))
    return records


def get(actor: Actor, id: str) -> MemoryRecord:
    now = actor.now()
    if past.names_a_version(id):
        return past.find_version(actor, id, now).record.model_copy(update={"id": id})
    return actor.find(id, now).record_at(now)
