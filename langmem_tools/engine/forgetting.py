"""Erases the memories that a request names by their meaning."""

from dataclasses import replace
from datetime import datetime

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine import past, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.models import PRIVATE_SCOPES, ForgetMatch, Forgotten
from langmem_tools.ranking.forget import Named, match_request, parse_request

_MAX_NEAR_MISSES = 10
_CANDIDATES = 50


def forget(
    actor: Actor, query: str, filter: Filter, *, threshold: float, limit: int, dry_run: bool
) -> Forgotten:
    check_text("query", query, MAX_QUERY_CHARS)
    threshold, limit = check_fraction("threshold", threshold), check_count("limit", limit, 1)
    private = tuple(scope for scope in PRIVATE_SCOPES if scope in actor.writable)
    # With no private scope to write to, the check below names the cause.
    filter = replace(filter, scopes=filter.scopes or private or ("user",), now=actor.now())
    for scope in filter.scopes:
        actor.check_writable(scope)
    request = parse_request(query, actor.services.embedder, actor.now().astimezone(actor.zone))
    owners = actor.owners(filter)

    def decide(transaction: Transaction) -> Forgotten:
        store, now = transaction.store, transaction.now
        candidates = store.candidates(owners, request.query, filter, _CANDIDATES)
        revised = store.select(owners, replace(filter, revised=True, pinned=False))
        versions = {old.full_id: old for old in past.earlier_versions(store, revised)}
        earlier = past.as_candidates(actor, list(versions.values()), request.query)
        doomed, kept = _split(match_request(request, [*candidates, earlier]), threshold, limit)
        if versions and not doomed:
            # A memory's own earlier versions are no rivals to it: they go with it.
            doomed, _ = _split(match_request(request, candidates), threshold, limit)
        doomed = _with_twins(transaction, doomed)
        ids = {named.entry.record.id for named in doomed}
        kept = [named for named in kept if not _is_among(named.entry, ids)]
        if not dry_run:
            permits.revoke(actor, transaction)
            validity.erase(transaction, [e for e, _ in doomed if e.record.id not in versions])
            transaction.changes.erased_versions += [versions[id] for id in ids & versions.keys()]
        near_misses = _matches(kept[:_MAX_NEAR_MISSES], now)
        return Forgotten(deleted=_matches(doomed, now), near_misses=near_misses)

    return transact(actor, decide)


def _split(matches: list[Named], threshold: float, limit: int) -> tuple[list[Named], list[Named]]:
    doomed: list[Named] = []
    kept: list[Named] = []
    for named in matches:
        entry, score = named
        # A recorded turn goes only by its exact text, since it usually says more than one thing.
        is_named = score == 1.0 or (score > threshold and not entry.turn)
        goes = is_named and not entry.record.pinned and len(doomed) < limit
        (doomed if goes else kept).append(named)
    return doomed, kept


def _with_twins(transaction: Transaction, doomed: list[Named]) -> list[Named]:
    """A fact that was told twice is forgotten once it is gone in both wordings."""
    found = {named.entry.address: named for named in doomed}
    for entry, score in doomed:
        for twin in validity.twins(transaction, entry):
            if not twin.record.pinned:
                found.setdefault(twin.address, Named(twin, score))
    return list(found.values())


def _is_among(entry: Entry, ids: set[str]) -> bool:
    """Whether this memory or version goes when these do."""
    return not ids.isdisjoint([entry.record.id, entry.record.id.partition(".")[0]])


def _matches(named: list[Named], now: datetime) -> list[ForgetMatch]:
    return [ForgetMatch(memory=entry.record_at(now), score=score) for entry, score in named]
