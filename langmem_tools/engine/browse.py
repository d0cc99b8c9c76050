"""Reads memories without a query: by id, by topic, or newest first."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from langmem_tools.domain.entry import Address, VersionId, key_of_topic
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import check_count
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.history import find_version, versions_at
from langmem_tools.engine.transaction import Transaction
from langmem_tools.errors import NotFoundError
from langmem_tools.models import MemoryRecord, Scope


def get(caller: Caller, id: str) -> MemoryRecord:
    now = caller.now()
    if version_id := VersionId.parse(id):
        return find_version(caller, version_id, now).public_record
    return caller.find(id, now).record_at(now)


def get_many(caller: Caller, ids: Collection[str]) -> list[MemoryRecord]:
    """The memories that have these ids, in any order. An unknown id is passed over."""
    if not ids:
        return []
    now = caller.now()
    records = [entry.record_at(now) for entry in caller.lookup(ids, now).values()]
    for version_id in filter(None, map(VersionId.parse, ids)):
        with suppress(NotFoundError):
            records.append(find_version(caller, version_id, now).public_record)
    return records


def memory_with_topic(
    caller: Caller, topic: str, *, subject: str | None = None, scope: Scope | None = None
) -> MemoryRecord | None:
    """The memory that a save with this topic would replace."""
    owner = caller.identity.owner(scope or caller.identity.default_scope)
    holder = Transaction(caller).topic_holder(owner, key_of_topic(topic, subject))
    return holder.record_at(caller.now()) if holder else None


def newest(caller: Caller, filter: Filter, limit: int | None, offset: int) -> list[MemoryRecord]:
    offset = check_count("offset", offset, 0)
    limit = None if limit is None else check_count("limit", limit, 1)
    store, owners, now = caller.store, caller.owners(filter), caller.now()
    filter = replace(filter, now=now)
    if filter.valid_by is None:
        return [entry.record_at(now) for entry in store.select(owners, filter, limit, offset)]
    # The store cannot page through memories and versions together.
    entries = store.select(owners, filter, limit and offset + limit)
    records = [entry.record_at(filter.valid_by) for entry in entries]
    records += [version.record for version in versions_at(caller, filter, filter.valid_by)]
    return sorted(records, key=lambda record: record.created_at, reverse=True)[offset:][:limit]


def count(caller: Caller, filter: Filter) -> int:
    filter = replace(filter, now=caller.now())
    versions = versions_at(caller, filter, filter.valid_by) if filter.valid_by else []
    return caller.store.count(caller.owners(filter), filter) + len(versions)


def touch(caller: Caller, records: Iterable[MemoryRecord]) -> None:
    """Count an access to each, as a search does."""
    owners = caller.identity.owners
    if used := [Address(owners[record.scope], record.id) for record in records]:
        caller.store.touch(used, caller.now())
