"""Erases memories: by meaning, by id, by scope, or all that a user wrote."""

from collections.abc import Sequence

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_fraction, check_text
from langmem_tools.engine.caller import Caller
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import PRIVATE_SCOPES, ForgetMatch, Forgotten, MemoryRecord, Scope
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget import match_request, parse_request
from langmem_tools.storage import Session

_MAX_NEAR_MISSES = 10


def forget(
    caller: Caller, query: str, filter: Filter, *, threshold: float, limit: int, dry_run: bool
) -> Forgotten:
    check_text("query", query, MAX_QUERY_CHARS)
    threshold, limit = check_fraction("threshold", threshold), check_count("limit", limit, 1)
    # With no private scope to write to, the check below names the cause.
    filter.scopes = filter.scopes or [s for s in PRIVATE_SCOPES if s in caller.writable] or ["user"]
    for scope in filter.scopes:
        caller.check_writable(scope)
    runtime = caller.runtime
    runtime.check_usable()
    now = runtime.now()
    request = parse_request(query, runtime.embedder, now)
    with runtime.session(write=not dry_run) as session:
        selections = caller.select(session, filter, now)
        deleted: list[ForgetMatch] = []
        near_misses: list[ForgetMatch] = []
        for entry, score in match_request(request, selections):
            match = ForgetMatch(memory=entry.copy_of_record(), score=score)
            goes = len(deleted) < limit and _is_named(match, threshold, selections)
            (deleted if goes else near_misses).append(match)
        if not dry_run:
            caller.revoke_permit(session)
            owners = caller.identity.owners
            rows = [session.row_id(owners[hit.memory.scope], hit.memory.id) for hit in deleted]
            runtime.erase(session, rows)
    return Forgotten(deleted=deleted, near_misses=near_misses[:_MAX_NEAR_MISSES])


def delete(caller: Caller, ids: Sequence[str], *, revoke: bool = True) -> list[MemoryRecord]:
    """Erase all of these memories, or none. `revoke=False` lets pending learning go on."""
    runtime = caller.runtime
    with runtime.session(write=True) as session:
        found = [caller.find(session, id, runtime.now()) for id in ids]
        for one in found:
            caller.check_changeable(one.record)
        if revoke:
            caller.revoke_permit(session)
        rows = {session.row_id(one.entry.owner, one.record.id) for one in found}
        runtime.erase(session, list(rows))
    return [one.record for one in found]


def clear(caller: Caller, scope: Scope) -> int:
    owner = caller.writable_owner(scope)
    with caller.runtime.session(write=True) as session:
        (shelf,) = session.shelves([owner])
        # A session often ends while its last turn is still being learned.
        if scope != "session":
            caller.revoke_permit(session)
        visible = int(shelf.live(caller.runtime.now()).sum())
        caller.runtime.erase(session, [session.row_id(owner, id) for id in shelf.slots])
    return visible


def erase_user(caller: Caller) -> int:
    identity, runtime = caller.identity, caller.runtime
    if identity.user_id is None:
        raise ConfigurationError("erase_user needs a named user. Bind a user_id first.")
    caller.check_writable("user")
    now = runtime.now()
    with runtime.session(write=True) as session:
        caller.revoke_permit(session)
        written = dict(session.written_by(identity.tenant, identity.user))
        memories = [payload for payload in written.values() if payload]
        if not written:
            return 0
        rows = set(written)
        with runtime.scrubbing(session):
            for payload in memories:
                if payload.version and payload.owner.scope not in PRIVATE_SCOPES:
                    rows ^= _hand_back(caller, session, payload.owner, payload.record.id)
            session.commit()
            session.erase(sorted(rows))
    expiries = (one.record.expires_at for one in memories if one.owner.scope != CATALOGUE_SCOPE)
    return sum(expiry is None or expiry > now for expiry in expiries)


def _hand_back(caller: Caller, session: Session, owner: Owner, id: str) -> set[str]:
    """Restore another user's version of a shared memory that this user had rewritten.

    Returns the rows that change sides: the memory's now stays, and that version's now goes.
    """
    versions = session.versions(owner, [id])
    others = [old for old in versions if old.record.created_by != caller.identity.user]
    if not others:
        return set()
    session.shelves([owner])
    latest = others[-1]
    (embedding,) = caller.runtime.embed([latest.record])
    record = latest.record.model_copy(update={"scope": owner.scope})
    session.stage(Entry(owner, record, embedding, version=latest.number))
    return {session.row_id(owner, id), latest.row_id}


def _is_named(match: ForgetMatch, threshold: float, selections: Sequence[Candidates]) -> bool:
    if match.memory.pinned:
        return False
    if match.score == 1.0:
        return True
    # A recorded turn goes only by its exact text, since it usually says more than one thing.
    id = match.memory.id
    is_turn = any(s.entries[s.table.slots[id]].turn for s in selections if id in s.table.slots)
    return match.score > threshold and not is_turn
