"""How things stood earlier: replaced versions as entries, and a fact's course through time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from langmem_tools.domain.entry import Address, Entry, Owner, Version, searchable_text
from langmem_tools.domain.filters import Filter
from langmem_tools.engine.actor import Actor
from langmem_tools.errors import NotFoundError
from langmem_tools.language.words import terms
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage import Store

# Versions keep no vectors, so a call embeds them: at most this many, by their words in common.
MAX_VERSIONS_RANKED = 200
_MAX_TIMELINE = 200


def earlier_versions(store: Store, entries: Iterable[Entry]) -> list[Version]:
    """These memories' histories, oldest first. Each version ends where the next begins."""
    revised: defaultdict[Owner, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        if entry.version:
            revised[entry.owner][entry.record.id] = entry
    found = []
    for owner, by_id in revised.items():
        begins = {id: entry.record.valid_from for id, entry in by_id.items()}
        versions = sorted(store.history(owner, by_id), key=lambda old: old.record.valid_from)
        for version in reversed(versions):
            record = version.record
            end = min(filter(None, [record.valid_until, begins[record.id]]))
            ended = record.model_copy(update={"valid_until": end, "scope": owner.scope})
            found.append(replace(version, record=ended))
            begins[record.id] = record.valid_from
    return found[::-1]


def versions_at(
    store: Store, owners: Sequence[Owner], filter: Filter, time: datetime
) -> list[Version]:
    """For each memory whose text is younger than `time`, the version that it had then."""
    revised = store.select(owners, replace(filter, revised=True, valid_by=None))
    younger = (entry for entry in revised if entry.record.valid_from > time)
    then = {v.address: v for v in earlier_versions(store, younger) if v.record.valid_from <= time}
    return list(then.values())


def as_candidates(actor: Actor, versions: Sequence[Version], query: Query) -> Candidates:
    """Versions as entries to rank, each under its `full_id`, since one memory can have several."""
    wanted = set(query.terms)
    best = sorted(versions, key=lambda old: len(wanted & terms(searchable_text(old.record))))
    return Candidates.of(as_entries(actor, best[-MAX_VERSIONS_RANKED:]))


def as_entries(actor: Actor, versions: Sequence[Version]) -> list[Entry]:
    embeddings = actor.services.embed([version.record for version in versions])
    return [
        Entry(version.owner, version.record, embedding).changed(id=version.full_id)
        for version, embedding in zip(versions, embeddings, strict=True)
    ]


def names_a_version(id: object) -> bool:
    """Whether an id is a `Version.full_id`, as `forget` reports one."""
    return isinstance(id, str) and "." in id


def find_version(actor: Actor, full_id: str, now: datetime) -> Version:
    entry = actor.find(full_id.partition(".")[0], now)
    for version in earlier_versions(actor.store, [entry]):
        if version.full_id == full_id:
            return version
    raise NotFoundError("That memory has no such version. Read its history again.")


def timeline(actor: Actor, id: str) -> list[MemoryRecord]:
    store, now = actor.store, actor.now()
    first = actor.find(id, now)
    owner, found, frontier = first.owner, {first.address: first}, [first]
    while frontier and len(found) < _MAX_TIMELINE:
        ids = {entry.record.id for entry in frontier}
        ahead = {entry.record.superseded_by or entry.record.id for entry in frontier} - ids
        behind = (e for e in store.lookup([owner], "link", ids) if e.record.superseded_by in ids)
        near = [*store.lookup([owner], "id", ahead), *behind]
        frontier = [e for e in near if e.address not in found and not e.has_expired(now)]
        found |= {Address(owner, entry.record.id): entry for entry in frontier}
    records = [version.record for version in earlier_versions(store, found.values())]
    records += [entry.record_at(now) for entry in found.values()]
    return sorted(records, key=lambda record: record.valid_from)
