"""What the engine asks of a database. tests/storage/test_contract.py holds every store to it.

A store keeps entries, their earlier versions, and ledgers. A ledger is a list of JSON values under
a key, for bookkeeping such as which turns of a conversation have been recorded.

The engine holds no lock while it thinks. It reads, decides, and then hands the store its `Changes`
together with what it `Expected` to find. The store writes only if that still stands.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Address, Entry, Owner, Version, topic_key
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.language.spelling import restatement_key
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.codec import Cipher, Key, RepairReport
from langmem_tools.storage.manifest import Manifest, StoreInfo

# The kinds of key by which a store finds entries without a scan: see `keys_of`.
By = Literal["id", "topic", "wording", "link", "author", "prefix"]


class Store(Protocol):
    """Safe to share between threads, and no lock outlasts a call.

    A read sees every write that has returned, in any process. Entries may be shared with a cache,
    so nobody changes one. A failure of the database raises `StoreError`, and a store that has
    moved to another embedder raises `ConfigurationError`.
    """

    @property
    def manifest(self) -> Manifest: ...

    @property
    def cipher(self) -> Cipher: ...

    def replace_manifest(self, manifest: Manifest) -> None:
        """Give an empty store another salt, key and embedder. Close it and open it again after."""

    def info(self) -> StoreInfo: ...

    def digest(self, *parts: object) -> str:
        """A stable key for JSON values, from which they cannot be read."""

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        """The entries that have any of these keys, perhaps expired ones too."""

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        """Newest first; among equal times, the one written last."""

    def count(self, owners: Sequence[Owner], filter: Filter) -> int: ...

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        """For each owner, what to rank for the best `limit` of each of the query's passages.

        That is either all that passes the filter, or a shortlist. A shortlist has the whole
        owner's `word_counts`, and includes the neighbours of any conversation turns in it.
        """

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        """The earlier versions of these memories, oldest first."""

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        """The entries whose text is this user's, under any owner. Damaged ones are left out."""

    def owners(self, tenant: str | None = None) -> list[Owner]:
        """The owners that have an entry, in one tenant or in all."""

    def ledger(self, key: str) -> list[Any]:
        """The JSON values that were appended under a key, in order."""

    def ledger_keys(self, prefix: str = "") -> list[str]: ...

    def apply(self, changes: "Changes", expected: "Expected") -> None:
        """Make the changes, or raise `StaleReadError` and make none if a read no longer holds."""

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        """Count an access to each. That changes no revision, and may be written later."""

    def purge(self, now: datetime) -> None:
        """Erase what has expired, unless another writer is busy. Reads leave it out regardless.

        It may go on in the background. A later write, `scrub` or `close` waits for it.
        """

    def scrub(self) -> None:
        """Remove erased text from the database's files, as far as this kind of store can."""

    def reembed(self, embedder: Embedder) -> int:
        """Move every entry to another embedder, and return how many. It is safe to interrupt."""

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        """Embed again what has lost its vectors, and set aside what cannot be read."""

    def close(self) -> None: ...


@dataclass(frozen=True, repr=False)
class StoreOptions:
    """How one engine uses a store."""

    key: Key | None = None
    # A new store records it, and an existing one checks it.
    embedder: Embedder | None = None
    # Seconds to wait for a lock or a server. None leaves it to the store.
    timeout: float | None = None
    defer_scrub: bool = False
    # What a new store starts with when it is a copy. It then needs no embedder.
    manifest: Manifest | None = None

    @property
    def may_create(self) -> bool:
        return bool(self.manifest or self.embedder)

    def first_manifest(self) -> Manifest | None:
        """The manifest for a store that has none yet, or None if these options may create none."""
        if self.manifest or self.embedder is None:
            return self.manifest
        return Manifest.new(self.key, self.embedder.signature())


class Lookup(NamedTuple):
    owner: Owner
    by: By
    key: str


def keys_of(entry: Entry, by: By) -> Sequence[str]:
    """The keys of one kind under which an entry is found."""
    record = entry.record
    match by:
        case "id":
            return [record.id]
        case "topic":
            return [key] if (key := topic_key(record)) else []
        case "wording":
            return [restatement_key(record.content)]
        case "link":
            pointed_to = (*entry.links.may_outdate, entry.links.restates, record.superseded_by)
            return [id for id in dict.fromkeys(pointed_to) if id]
        case "author":
            return list({record.created_by, *record.labelled_by.values()})
        case "prefix":
            # An entry of the catalogue names a namespace of items, and is found by any start of it.
            if entry.owner.scope != CATALOGUE_SCOPE:
                return []
            namespace = record.metadata["namespace"]
            return [prefix_key(namespace[:length]) for length in range(len(namespace) + 1)]


def prefix_key(prefix: Sequence[str]) -> str:
    return json.dumps(list(prefix))


class Append(NamedTuple):
    """Values to add to a ledger, the first of them at `position`."""

    key: str
    position: int
    values: list[Any]


@dataclass
class Changes:
    """A store without transactions writes first and erases last, so that a crash loses nothing."""

    appends: list[Append] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    # Each takes the place of the entry at its address, if there is one.
    puts: dict[Address, Entry] = field(default_factory=dict)
    # These go with their history.
    erased: set[Address] = field(default_factory=set)
    erased_versions: list[Version] = field(default_factory=list)
    # Pairs of tenant and user. All their entries and versions go, even damaged ones. Only an entry
    # that is also among `puts` stays.
    erased_authors: list[tuple[str, str]] = field(default_factory=list)
    # Owners whose every entry is among `erased`. A store also drops any remnants of theirs.
    cleared: list[Owner] = field(default_factory=list)
    erased_ledgers: list[str] = field(default_factory=list)
    # Whether the text that `puts` overwrite must leave the files, as erased text does.
    scrub_overwritten: bool = False

    @property
    def erases(self) -> bool:
        """Whether any text goes, other than by moving or by being written over."""
        gone = {address.id for address in self.erased} - {address.id for address in self.puts}
        return bool(gone or self.erased_versions or self.erased_authors or self.cleared)

    def __bool__(self) -> bool:
        return any(vars(self).values())


# Each entry's revision, by its id.
Revisions = dict[str, str]


@dataclass
class Expected:
    """What lookups and ledgers gave when they were read. Finding nothing counts too."""

    lookups: dict[Lookup, Revisions] = field(default_factory=dict)
    ledgers: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def absent(self) -> set[Address]:
        """The ids that were looked up and not found."""
        unknown = (lookup for lookup, found in self.lookups.items() if not found)
        return {Address(owner, key) for owner, by, key in unknown if by == "id"}

    def check(
        self,
        lookup: Callable[[Sequence[Owner], By, Collection[str]], Iterable[Entry]],
        ledger: Callable[[str], list[Any]],
    ) -> None:
        """Make the reads again. A store calls this while it keeps other writers out."""
        groups: defaultdict[tuple[Owner, By], set[str]] = defaultdict(set)
        for owner, by, key in self.lookups:
            groups[owner, by].add(key)
        found: dict[Lookup, Revisions] = {read: {} for read in self.lookups}
        for (owner, by), keys in groups.items():
            for entry in lookup([owner], by, keys):
                for key in keys.intersection(keys_of(entry, by)):
                    found[Lookup(owner, by, key)][entry.record.id] = entry.revision
        if found != self.lookups or any(ledger(key) != old for key, old in self.ledgers.items()):
            raise StaleReadError


class StaleReadError(Exception):
    """Someone else has written since the reads were made. Read and decide again."""


def locked_by(changes: Changes, expected: Expected) -> tuple[set[Owner], set[str]]:
    """The owners and the ledgers that a write changes or depends on, apart from erased authors'."""
    versions = (*changes.versions, *changes.erased_versions)
    owners = {address.owner for address in (*changes.puts, *changes.erased)}
    owners.update(version.owner for version in versions)
    owners.update(lookup.owner for lookup in expected.lookups)
    ledgers = {append.key for append in changes.appends}
    return owners, ledgers.union(changes.erased_ledgers, expected.ledgers)


def oldest_first(versions: Iterable[Version]) -> list[Version]:
    """The order of `Store.history`."""
    return sorted(versions, key=lambda version: (version.number, version.record.updated_at))
