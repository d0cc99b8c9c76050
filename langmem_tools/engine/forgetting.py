"""Erases the memories that a request names by their meaning."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine import past, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.models import PRIVATE_SCOPES, ForgetMatch, Forgotten
from langmem_tools.ranking.forget import (
    NOT_SURE,
    ForgetJudge,
    Named,
    parse_request,
    says_the_same,
    turns_of,
)
from langmem_tools.ranking.table import Candidates

_MAX_NEAR_MISSES = 10
_CANDIDATES = 50

_PINNED = "it is pinned"
_OVER_THE_LIMIT = "it matches, but the limit was reached"
_SAYS_OTHERWISE = "it is like one that was erased, but may say something else"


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
    # A subject that the caller names counts as a name in the request.
    speaker = f"{actor.identity.user} {actor.about or filter.subject or ''}"
    local_now = actor.now().astimezone(actor.zone)
    request = parse_request(query, actor.services.embedder, local_now, speaker)
    judge, owners = ForgetJudge(request), actor.owners(filter)

    def decide(transaction: Transaction) -> Forgotten:
        store, now = transaction.store, transaction.now
        candidates = store.candidates(owners, request.query, filter, _CANDIDATES + limit)
        revised = store.select(owners, replace(filter, revised=True, pinned=False))
        versions = {old.full_id: old for old in past.earlier_versions(store, revised)}
        earlier = past.as_candidates(actor, list(versions.values()), request.query)
        doomed, kept = _split(judge.match([*candidates, earlier], limit), threshold, limit)
        if versions and not doomed:
            # A memory's own earlier versions are no rivals to it: they go with it.
            doomed, _ = _split(judge.match(candidates, limit), threshold, limit)
        repeats = _repeats(transaction, judge, doomed, candidates)
        doomed += [named for named in repeats if not named.reason]
        ids = {named.entry.record.id for named in doomed}
        unique = {named.entry.address: named for named in (*kept, *repeats)}
        kept = [named for named in unique.values() if not _is_among(named.entry, ids)]
        if not dry_run:
            permits.revoke(actor, transaction)
            erased = [named.entry for named in doomed if named.entry.record.id not in versions]
            validity.erase(transaction, erased)
            transaction.changes.erased_versions += [versions[id] for id in ids & versions.keys()]
        return Forgotten(
            deleted=_matches(doomed, now),
            near_misses=_matches(kept[:_MAX_NEAR_MISSES], now),
            remaining=sum(named.reason == _OVER_THE_LIMIT for named in kept),
            words_only=judge.words_only if all(one.score < 1 for one in doomed) else None,
        )

    return transact(actor, decide)


def _split(matches: list[Named], threshold: float, limit: int) -> tuple[list[Named], list[Named]]:
    """Those to erase, and the others with the reason why each is kept."""
    doomed: list[Named] = []
    kept: list[Named] = []
    for named in matches:
        if named.entry.record.pinned:
            kept.append(named._replace(reason=_PINNED))
        elif named.reason or (named.score <= threshold and named.score < 1):
            kept.append(named._replace(reason=named.reason or NOT_SURE))
        elif len(doomed) >= limit:
            kept.append(named._replace(reason=_OVER_THE_LIMIT))
        else:
            doomed.append(named)
    return doomed, kept


def _repeats(
    transaction: Transaction,
    judge: ForgetJudge,
    doomed: list[Named],
    candidates: Sequence[Candidates],
) -> list[Named]:
    """A fact is forgotten once it is gone in every wording, and from the conversation too."""
    found = {}
    for fact, score, _ in doomed:
        if fact.turn:
            continue
        for twin in validity.twins(transaction, fact):
            reason = None if says_the_same(judge, fact, twin) else _SAYS_OTHERWISE
            found[twin.address] = Named(twin, score, reason)
        found |= {turn.address: Named(turn, score) for turn in turns_of(judge, fact, candidates)}
    known = {named.entry.address for named in doomed}
    return [
        named._replace(reason=_PINNED) if named.entry.record.pinned else named
        for address, named in found.items()
        if address not in known
    ]


def _is_among(entry: Entry, ids: set[str]) -> bool:
    """Whether this memory or version goes when these do."""
    return not ids.isdisjoint([entry.record.id, entry.record.id.partition(".")[0]])


def _matches(named: list[Named], now: datetime) -> list[ForgetMatch]:
    return [
        ForgetMatch(memory=entry.record_at(now), score=score, reason=reason)
        for entry, score, reason in named
    ]
