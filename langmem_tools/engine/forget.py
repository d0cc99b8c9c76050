"""One forget, from a request to the erasure of what it names.

1. Read the request.
2. Fetch the candidates, and the earlier versions of the caller's memories.
3. Judge which of them the request names (see ranking/forget).
4. Choose those to erase, with their restatements and the turns that repeat them.
5. Erase them, and report the rest as near misses.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine import endings, history
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.erase import erase_entries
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


class _Verdicts(NamedTuple):
    to_erase: list[Named]
    # Each with the reason why it stays.
    to_keep: list[Named]


def forget(
    caller: Caller, text: str, filter: Filter, *, threshold: float, limit: int, dry_run: bool
) -> Forgotten:
    check_text("query", text, MAX_QUERY_CHARS)
    threshold, limit = check_fraction("threshold", threshold), check_count("limit", limit, 1)
    filter = _in_writable_scopes(caller, filter)
    # A subject that the caller names counts as a name in the request.
    speaker = f"{caller.identity.user} {caller.about or filter.subject or ''}"
    request = parse_request(text, caller.embedder, caller.local_now(), speaker)
    judge, owners = ForgetJudge(request), caller.owners(filter)

    def decide(transaction: Transaction) -> Forgotten:
        store = transaction.store
        candidates = store.candidates(owners, request.query, filter, _CANDIDATES + limit)
        revised = store.select(owners, replace(filter, revised=True, pinned=False))
        versions = history.earlier_versions(caller, revised)
        earlier = history.as_candidates(caller, versions, request.query)

        verdicts = _choose(judge.match([*candidates, earlier], limit), threshold, limit)
        if versions and not verdicts.to_erase:
            # A memory's own earlier versions are no rivals to it: they go with it.
            without_versions = _choose(judge.match(candidates, limit), threshold, limit)
            verdicts = _Verdicts(without_versions.to_erase, verdicts.to_keep)
        verdicts = _with_repeats(transaction, judge, verdicts, candidates)

        if not dry_run:
            transaction.remove_erasure_stamp()
            erase_entries(transaction, [named.entry for named in verdicts.to_erase])
        return _report(verdicts, judge, transaction.now)

    return transact(caller, decide)


def _in_writable_scopes(caller: Caller, filter: Filter) -> Filter:
    """Forget looks in the private scopes, unless the filter names others."""
    private = tuple(scope for scope in PRIVATE_SCOPES if scope in caller.writable_scopes)
    # With no private scope to write to, the check below names the cause.
    filter = replace(filter, scopes=filter.scopes or private or ("user",), now=caller.now())
    for scope in filter.scopes:
        caller.check_writable(scope)
    return filter


def _choose(matches: list[Named], threshold: float, limit: int) -> _Verdicts:
    to_erase: list[Named] = []
    to_keep: list[Named] = []
    for named in matches:
        # A memory's exact text scores 1, and passes any threshold.
        is_sure = named.score > threshold or named.score >= 1
        if named.entry.record.pinned:
            to_keep.append(named._replace(reason=_PINNED))
        elif named.reason or not is_sure:
            to_keep.append(named._replace(reason=named.reason or NOT_SURE))
        elif len(to_erase) >= limit:
            to_keep.append(named._replace(reason=_OVER_THE_LIMIT))
        else:
            to_erase.append(named)
    return _Verdicts(to_erase, to_keep)


def _with_repeats(
    transaction: Transaction,
    judge: ForgetJudge,
    verdicts: _Verdicts,
    candidates: Sequence[Candidates],
) -> _Verdicts:
    """A fact is forgotten once it is gone in every wording, and from the conversation too."""
    found = {}
    for fact, score, _ in verdicts.to_erase:
        if fact.turn:
            continue
        for twin in endings.twins(transaction, fact):
            reason = None if says_the_same(judge, fact, twin) else _SAYS_OTHERWISE
            found[twin.address] = Named(twin, score, reason)
        found |= {turn.address: Named(turn, score) for turn in turns_of(judge, fact, candidates)}
    known = {named.entry.address for named in verdicts.to_erase}
    repeats = [
        named._replace(reason=_PINNED) if named.entry.record.pinned else named
        for address, named in found.items()
        if address not in known
    ]
    to_erase = [*verdicts.to_erase, *(named for named in repeats if not named.reason)]
    gone = {named.entry.record.id for named in to_erase}
    others = {named.entry.address: named for named in (*verdicts.to_keep, *repeats)}.values()
    # A version goes with its memory, and so is no near miss.
    to_keep = [one for one in others if gone.isdisjoint([one.entry.record.id, one.entry.memory_id])]
    return _Verdicts(to_erase, to_keep)


def _report(verdicts: _Verdicts, judge: ForgetJudge, now: datetime) -> Forgotten:
    def as_match(named: Named) -> ForgetMatch:
        record = named.entry.record_at(now)
        return ForgetMatch(memory=record, score=named.score, reason=named.reason)

    was_quoted = any(named.score >= 1 for named in verdicts.to_erase)
    return Forgotten(
        deleted=[as_match(named) for named in verdicts.to_erase],
        near_misses=[as_match(named) for named in verdicts.to_keep[:_MAX_NEAR_MISSES]],
        remaining=sum(named.reason == _OVER_THE_LIMIT for named in verdicts.to_keep),
        words_only=None if was_quoted else judge.words_only,
    )
