"""What the engine asks of a database. tests/storage/test_contract.py holds every store to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.changes import Changes, Expected
from langmem_tools.storage.cipher import Cipher, Key
from langmem_tools.storage.lookups import By

if TYPE_CHECKING:
    from langmem_tools.storage.manifest import Manifest


@dataclass(frozen=True, repr=False)
class StoreOptions:
    """How one engine uses a store."""

    key: Key | None = None
    # Recorded by a new store and checked by an old one. Without it, the store must exist.
    embedder: Embedder | None = None
    # Seconds to wait for a lock or a server. None leaves it to the store.
    timeout: float | None = None
    defer_scrub: bool = False
    # What a new store starts with when it is a copy. It then needs no embedder.
    manifest: "Manifest | None" = None


class StoreInfo(NamedTuple):
    embedder: str
    is_sealed: bool


@dataclass(frozen=True)
class RepairReport:
    """What a repair found. The ids are those of the database's rows."""

    memories: int
    versions: int
    # Memories whose vectors were damaged, and are made again from the text.
    reembedded: list[str]
    # Rows whose text cannot be read. They are kept, but out of the way of every other call.
    set_aside: list[str]


class Store(Protocol):
    """Safe to share between threads, and no lock outlasts a call.

    A read sees every write that has returned, in any process. Entries may be shared with a cache,
    so nobody changes one. A failure of the database raises `StoreError`, and a store that has
    moved to another embedder raises `ConfigurationError`.
    """

    @property
    def manifest(self) -> "Manifest": ...

    @property
    def cipher(self) -> Cipher: ...

    def replace_manifest(self, manifest: "Manifest") -> None:
        """Make an empty store into another, of which `manifest` is all. Only `close` follows."""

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

        That is either all that passes the filter, or a shortlist with its `word_counts` and the
        turns around its turns.
        """

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        """The earlier versions of these memories, oldest first."""

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        """The entries whose text is this user's, under any owner, less those that are damaged."""

    def owners(self, tenant: str | None = None) -> list[Owner]:
        """The owners that have an entry, in one tenant or in all."""

    def ledger(self, key: str) -> list[Any]:
        """The JSON values that were appended under a key, in order."""

    def ledger_keys(self, prefix: str = "") -> list[str]: ...

    def apply(self, changes: Changes, expected: Expected) -> None:
        """Make the changes, or raise `StaleReadError` and make none if a read no longer holds."""

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        """Count an access to each. It changes no revision, and may be written behind."""

    def purge(self, now: datetime) -> None:
        """Erase what has expired, unless someone is in the way. Reads leave it out regardless."""

    def scrub(self) -> None:
        """Remove what traces of erased text this kind of store can."""

    def reembed(self, embedder: Embedder) -> int:
        """Move every entry to another embedder, and return how many. It may be interrupted."""

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport: ...

    def close(self) -> None: ...
