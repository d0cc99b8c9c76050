"""Erases the memories that a request names by their meaning."""

from dataclasses import replace

from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine import permits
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
    request = parse_request(query, actor.services.embedder, actor.now())

    def decide(transaction: Transaction) -> Forgotten:
        owners = actor.owners(filter)
        candidates = transaction.store.candidates(owners, request.query, filter, _CANDIDATES)
        doomed: list[Named] = []
        kept: list[Named] = []
        for named in match_request(request, candidates):
            (doomed if len(doomed) < limit and _goes(named, threshold) else kept).append(named)
        if not dry_run:
            permits.revoke(actor, transaction)
            transaction.erase(transaction.depend_on(named.entry) for named in doomed)
        return Forgotten(deleted=_matches(doomed), near_misses=_matches(kept[:_MAX_NEAR_MISSES]))

    return transact(actor, decide)


def _goes(named: Named, threshold: float) -> bool:
    entry, score = named
    # A recorded turn goes only by its exact text, since it usually says more than one thing.
    return not entry.record.pinned and (score == 1.0 or (score > threshold and not entry.turn))


def _matches(named: list[Named]) -> list[ForgetMatch]:
    return [ForgetMatch(memory=entry.copy_of_record(), score=score) for entry, score in named]
