"""A fact through time: the texts that a memory had before, and the memories that came after it."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from cachetools import LRUCache

from langmem_tools.domain.entry import (
    Address,
    Embedding,
    Entry,
    Version,
    VersionEntry,
    VersionId,
    searchable_text,
)
from langmem_tools.domain.filters import Filter
from langmem_tools.engine.caller import Caller
from langmem_tools.errors import NotFoundError
from langmem_tools.language.words import terms
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates

# Versions keep no vectors, so ranking them takes embeddings. This many are ranked at most.
_MAX_VERSIONS_RANKED = 200
# Room for about 2,700 versions with the built-in model.
_VERSION_VECTOR_BYTES = 2 * 2**20
_MAX_TIMELINE = 200
_MAX_SUCCESSORS = 20
_MAX_LINKED = 2


def history(caller: Caller, id: str) -> list[MemoryRecord]:
    versions = caller.history(caller.find(id, caller.now()))
    return sorted((version.record for version in versions), key=lambda record: record.valid_from)


def timeline(caller: Caller, id: str) -> list[MemoryRecord]:
    """A memory, those that it ended and those that ended it, each with its versions."""
    store, now = caller.store, caller.now()
    first = caller.find(id, now)
    found, latest_found = {first.address: first}, [first]
    while latest_found and len(found) < _MAX_TIMELINE:
        ids = {entry.record.id for entry in latest_found}
        later_ids = {entry.record.superseded_by or entry.record.id for entry in latest_found} - ids
        later = store.lookup([first.owner], "id", later_ids)
        pointing = store.lookup([first.owner], "link", ids)
        earlier = [entry for entry in pointing if entry.record.superseded_by in ids]
        latest_found = [
            e for e in (*later, *earlier) if e.address not in found and not e.has_expired(now)
        ]
        found |= {entry.address: entry for entry in latest_found}
    records = [version.record for version in earlier_versions(caller, found.values())]
    records += [entry.record_at(now) for entry in found.values()]
    return sorted(records, key=lambda record: record.valid_from)


# Earlier versions


def earlier_versions(caller: Caller, entries: Iterable[Entry]) -> list[Version]:
    """These memories' versions, oldest first. Each is marked as ended where the next begins."""
    revised = {entry.address: entry for entry in entries if entry.version}
    found = []
    for address, versions in caller.histories(revised.values()).items():
        versions.sort(key=_start)
        ends = [*map(_start, versions[1:]), revised[address].record.valid_from]
        for version, next_start in zip(versions, ends, strict=True):
            end = min(version.record.valid_until or next_start, next_start)
            changes = {"valid_until": end, "scope": address.owner.scope}
            found.append(replace(version, record=version.record.model_copy(update=changes)))
    return sorted(found, key=_start)


def versions_at(caller: Caller, filter: Filter, time: datetime) -> list[Version]:
    """For each memory whose text is younger than `time`, the version that it had then."""
    revised = caller.store.select(
        caller.owners(filter), replace(filter, revised=True, valid_by=None)
    )
    younger = (entry for entry in revised if entry.record.valid_from > time)
    begun = (old for old in earlier_versions(caller, younger) if _start(old) <= time)
    return list({old.address: old for old in begun}.values())


def find_version(caller: Caller, id: VersionId, now: datetime) -> Version:
    for version in earlier_versions(caller, [caller.find(id.memory, now)]):
        if version.id == id.version:
            return version
    raise NotFoundError("That memory has no such version. Read its history again.")


def as_candidates(caller: Caller, versions: Sequence[Version], query: Query) -> Candidates:
    """Versions, ready to be ranked. Of many, those with most words in common with the query."""
    wanted = set(query.terms)
    by_words = sorted(versions, key=lambda old: len(wanted & terms(searchable_text(old.record))))
    best = by_words[-_MAX_VERSIONS_RANKED:]
    embeddings = caller.shared(_VersionVectors).of(caller, best)
    return Candidates.of(map(VersionEntry.of, best, embeddings))


class _VersionVectors:
    """The embeddings of the versions that were ranked lately, so that each is made only once."""

    def __init__(self) -> None:
        # By a digest of the text, of which nothing must outlast an erasure.
        self._known: LRUCache[bytes, Embedding] = LRUCache(
            _VERSION_VECTOR_BYTES, getsizeof=lambda embedding: embedding.vectors.nbytes
        )
        self._lock = threading.Lock()

    def of(self, caller: Caller, versions: Sequence[Version]) -> list[Embedding]:
        keys = [hashlib.sha256(searchable_text(old.record).encode()).digest() for old in versions]
        with self._lock:
            found = {key: self._known[key] for key in keys if key in self._known}
        missing = {k: old.record for k, old in zip(keys, versions, strict=True) if k not in found}
        if missing:
            found.update(zip(missing, caller.embed(list(missing.values())), strict=True))
            with self._lock:
                self._known.update({key: found[key] for key in missing})
        return [found[key] for key in keys]


def _start(version: Version) -> datetime:
    return version.record.valid_from


# Later memories


@dataclass(frozen=True)
class LinkReader:
    """Follows endings and links, to the memories that pass a filter."""

    caller: Caller
    filter: Filter
    now: datetime

    def successors(self, entries: Iterable[Entry]) -> dict[Address, list[Entry]]:
        """For each entry, the one that ended it, the one that ended that, and so on."""
        chains = {entry.address: [entry] for entry in entries}
        growing = list(chains.values())
        for _ in range(_MAX_SUCCESSORS):
            growing = [chain for chain in growing if chain[-1].record.superseded_by]
            if not growing:
                break
            wanted = [successor_address(chain[-1]) for chain in growing]
            owners, ids = {address.owner for address in wanted}, {address.id for address in wanted}
            stored = self._passing(self.caller.store.lookup(sorted(owners), "id", ids))
            later = {entry.address: entry for entry in stored}
            growing = [chain for chain in growing if successor_address(chain[-1]) in later]
            for chain in growing:
                chain.append(later[successor_address(chain[-1])])
        return {address: chain[1:] for address, chain in chains.items()}

    def possible_successors(self, entries: Sequence[Entry]) -> dict[Address, list[Entry]]:
        """For those of these entries that others may outdate, the newest of the others."""
        later = self._passing([e for e in self._pointing_to(entries) if e.links.may_outdate])
        later.sort(key=lambda entry: entry.record.valid_from)
        followers = followers_among(entries, later)
        return {address: some[-_MAX_LINKED:] for address, some in followers.items()}

    def pointing_to(self, entries: Iterable[Entry]) -> list[Entry]:
        """The memories that these have ended, that restate them or that may outdate them."""
        return self._passing(self._pointing_to(entries))

    def _pointing_to(self, entries: Iterable[Entry]) -> list[Entry]:
        facts = [entry for entry in entries if entry.turn is None]
        if not facts:
            return []
        ids = {id for entry in facts for id in (entry.record.id, entry.fact_id)}
        return self.caller.store.lookup(sorted({entry.owner for entry in facts}), "link", ids)

    def _passing(self, entries: Sequence[Entry]) -> list[Entry]:
        if not entries or self.filter == Filter(self.filter.scopes, now=self.now):
            return [entry for entry in entries if not entry.has_expired(self.now)]
        ids = frozenset(entry.record.id for entry in entries)
        among = replace(self.filter, ids=ids if self.filter.ids is None else ids & self.filter.ids)
        return self.caller.store.select(sorted({entry.owner for entry in entries}), among)


def successor_address(entry: Entry) -> Address:
    """No memory has this address if the entry has no successor."""
    return Address(entry.owner, entry.record.superseded_by or "")


def followers_among(earlier: Iterable[Entry], later: Sequence[Entry]) -> dict[Address, list[Entry]]:
    """For each earlier entry that has any, the later ones that follow it, in their order."""
    # Trying every pair would be quadratic, so `later` is indexed by the ids that can matter.
    places: defaultdict[str | None, list[int]] = defaultdict(list)
    for at, entry in enumerate(later):
        for id in (entry.record.id, *entry.links.may_outdate):
            places[id].append(at)
    followers = {}
    for entry in earlier:
        ids = (entry.record.id, entry.fact_id, entry.record.superseded_by)
        near = sorted({at for id in ids for at in places.get(id, ())})
        if found := [later[at] for at in near if follows(later[at], entry)]:
            followers[entry.address] = found
    return followers


def follows(later: Entry, earlier: Entry) -> bool:
    """Whether one memory took the place of another, or may have."""
    if later.owner != earlier.owner:
        return False
    if earlier.record.superseded_by == later.record.id:
        return True
    is_linked = not {earlier.record.id, earlier.fact_id}.isdisjoint(later.links.may_outdate)
    # A link is to the text that was there then, and not to one written since.
    is_to_this_text = later.record.valid_from >= earlier.record.valid_from
    return is_linked and is_to_this_text and not later.is_settled_with(earlier)
