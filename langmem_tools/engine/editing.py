"""Changes a memory in place, keeping its id and its history."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from langmem_tools.domain.entry import Embedding, Owner, searchable_text
from langmem_tools.domain.filters import Labels
from langmem_tools.domain.validation import fold
from langmem_tools.engine.caller import Caller, Found
from langmem_tools.engine.drafts import check_fields, with_lifetime
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.table import MemoryTable
from langmem_tools.storage import Session


def update(
    caller: Caller, id: str, fields: Mapping[str, Any], *, keep_history: bool
) -> MemoryRecord:
    runtime = caller.runtime
    now = runtime.now()
    changes = check_fields(runtime.checker, fields, now)
    with runtime.session(write=True) as session:
        found = caller.find(session, id, now)
        caller.check_changeable(found.record)
        if not changes and keep_history:
            return found.record
        record = _changed(caller, found.record, changes, now)
        old_owner, owner = found.entry.owner, caller.writable_owner(record.scope)
        as_new_version = keep_history and record.content != found.record.content
        if keep_history and owner == old_owner:
            revise(caller, session, found, record, now, as_new_version=as_new_version)
            session.commit()
            return caller.find(session, id, now).record

        versions = session.versions(old_owner, [id])
        outdated = [version.row_id for version in versions]
        if owner != old_owner:
            _check_id_is_free(session, owner, id)
            outdated.append(session.row_id(old_owner, id))
            for version in versions if keep_history else ():
                session.stage_version(owner, version.record, version.number)
        revise(caller, session, found, record, now, as_new_version=as_new_version)
        with runtime.scrubbing(session):
            # In this order a crash can leave a moved memory in both scopes, but never in neither.
            session.commit()
            session.erase(outdated)
        return caller.find(session, id, now).record


def revise(
    caller: Caller,
    session: Session,
    found: Found,
    record: MemoryRecord,
    now: datetime,
    *,
    as_new_version: bool,
    known: tuple[MemoryRecord, Embedding] | None = None,
) -> None:
    """Stage `record` in place of a memory. `known` is an embedding already at hand."""
    entry, old = found.entry, found.record
    owner = caller.identity.owner(record.scope)
    (shelf,) = session.shelves([owner])
    holder = topic_holder(shelf, record, now)
    if holder and holder.record.id != record.id:
        raise InvalidInputError(
            f"Memory {holder.record.id} already has that topic. Replace that memory, "
            "or choose another topic."
        )
    text = searchable_text(record)
    if text == searchable_text(old):
        embedding = entry.embedding
    elif known and text == searchable_text(known[0]):
        embedding = known[1]
    else:
        (embedding,) = caller.runtime.embed([record])
    version = entry.version
    if as_new_version:
        session.stage_version(owner, old, version)
        version += 1
    session.stage(replace(entry, owner=owner, record=record, embedding=embedding, version=version))


def topic_holder(shelf: MemoryTable, record: MemoryRecord, now: datetime) -> Found | None:
    """The memory that fills this record's topic for its subject, if any."""
    if record.topic is None:
        return None
    subject = fold(record.subject or "")
    slots = [
        slot
        for slot in shelf.index(Labels).slots("topic", record.topic)
        if shelf.is_live(slot, now) and fold(shelf.entries[slot].record.subject or "") == subject
    ]
    # Clients of a server can race to fill a topic, so there may be two.
    own = shelf.slots.get(record.id)
    return Found.at(shelf, own if own in slots else slots[-1]) if slots else None


def _check_id_is_free(session: Session, owner: Owner, id: str) -> None:
    # Imports keep ids, so two users can each hold a copy of one memory.
    if id in session.shelves([owner])[0].slots:
        raise InvalidInputError(
            f"Scope {owner.scope!r} already has a memory with this id. Save the text there instead."
        )


def _changed(
    caller: Caller, old: MemoryRecord, changes: dict[str, Any], now: datetime
) -> MemoryRecord:
    implied: dict[str, Any] = {"updated_at": now}
    if changes.get("content", old.content) != old.content:
        implied |= {"created_by": caller.identity.user, "confirmations": 0}
    if old.scope == "session" and changes.get("scope", "session") != "session":
        implied["expires_at"] = None
    return with_lifetime(old.model_copy(update=implied | changes), now)
