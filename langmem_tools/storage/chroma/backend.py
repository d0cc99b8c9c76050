"""Flat rows in one Chroma collection, found by id or by one field.

Everything lives in a row's metadata, vectors included. Chroma's own index gets a placeholder,
since what enters its files can be neither encrypted nor reliably erased. Only a server without a
key, which promises neither, gets real vectors as well: see shortlist.py.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding import unit
from langmem_tools.errors import StoreError

if TYPE_CHECKING:
    from chromadb.api.models.Collection import Collection

    from langmem_tools.storage.chroma.client import ChromaClient

T = TypeVar("T")

# Values are strings and integers, and on a server lists. In a write, None removes the field.
Row = dict[str, Any]
Rows = Mapping[str, Row]
WriteRequest: TypeAlias = "Callable[[Collection], object]"

# In a row to be written: what goes to Chroma as its vector and its document, not as fields.
VECTOR, DOCUMENT = "#embedding", "#document"

_FORK_ADVICE = (
    "Chroma does not survive fork(), and the parent process had already opened it. Start "
    'workers with multiprocessing.get_context("spawn"), or open no store before forking.'
)
_parent_ran_chroma = False


class BusyError(StoreError):
    """Someone else has held the lock for too long."""


class Backend:
    """A collection that only this process can reach. Subclasses add folders and servers.

    Reads need no lock, and each sees a write whole or not at all. Writes are made in `exclusive`.
    """

    is_remote = False
    # Seconds that a call waits, unless it says otherwise.
    timeout = 120.0
    # The length of the vectors in Chroma's index, which its first row fixes for good.
    dimension = 1
    # The most rows that one `put` or `update` takes. It writes all of them or none.
    batch_size = 5000
    # The most values in one condition, and the most ids in one answer.
    filter_size = 1000
    list_size = 30_000

    def __init__(self, client: "ChromaClient | None") -> None:
        self._client = client
        self._mutex = threading.RLock()
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the collection."""
        return self._pid != os.getpid()

    @contextmanager
    def exclusive(self, timeout: float, keys: Iterable[str] | None = None) -> Iterator[None]:
        """Keep other writers away from the owners and ledgers with these keys, or from all."""
        self._refuse_if_inherited()
        if not self._mutex.acquire(timeout=timeout):
            raise BusyError(
                f"Another thread has held the store's lock for {timeout:g} s. "
                "Try again, or raise `timeout`."
            )
        try:
            yield
        finally:
            self._mutex.release()

    def revision(self) -> str | None:
        """A cheap value that changes when another process writes; None if there is no telling."""
        self._refuse_if_inherited()
        return ""

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        found: dict[str, Row] = {}
        for batch in batches(ids, self.batch_size):
            found.update(self._fetch(ids=batch))
        return found

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        """The rows in which a field has any of these values."""
        for batch in batches(values, self.filter_size):
            yield from self.matching({field: {"$in": batch}})

    def matching(self, where: Any) -> Iterator[tuple[str, Row]]:
        """The rows that pass a condition in Chroma's `where` syntax."""
        offset = 0
        while page := self._fetch(where=where, limit=self.batch_size, offset=offset):
            yield from page.items()
            if len(page) < self.batch_size:
                break
            offset += len(page)

    def find_ids(self, field: str, value: str) -> list[str]:
        return self._ids({field: value})

    def find_ids_up_to(self, field: str, bound: int) -> list[str]:
        return self._ids({field: {"$lte": bound}})

    def all_ids(self) -> list[str]:
        return self._ids(None)

    def page_of_ids(self, where: Any, limit: int, offset: int = 0) -> list[str]:
        page = self._call(
            lambda rows: rows.get(where=where, include=[], limit=limit, offset=offset)
        )
        return page["ids"]

    def nearest_ids(self, vectors: NDArray[np.float32], where: Any, count: int) -> set[str]:
        found = self._call(
            lambda rows: rows.query(vectors, n_results=count, where=where, include=[])
        )
        return {id for ids in found["ids"] for id in ids}

    def check_size(self, row: Row) -> None:
        """Raise `InvalidInputError` if the row is more than the collection accepts."""

    def create(self, id: str, row: Row) -> None:
        """Add a row unless it exists."""
        vectors, metadatas = placeholders(1, self.dimension), self._as_metadatas({id: row})
        self._write(metadatas, lambda to: to.add([id], vectors, metadatas))

    def put(self, rows: Rows) -> None:
        """Add rows, or merge the fields into those that exist."""
        spare, metadatas = placeholders(len(rows), self.dimension), self._as_metadatas(rows)
        vectors = np.array([row.get(VECTOR, spare[at]) for at, row in enumerate(rows.values())])
        texts: Any = [row.get(DOCUMENT) for row in rows.values()] if self.is_remote else None
        self._write(metadatas, lambda to: to.upsert(list(rows), vectors, metadatas, texts))

    def update(self, rows: Rows) -> None:
        """Merge the fields into the rows that exist, and skip the others."""
        metadatas = self._as_metadatas(rows)
        self._write(metadatas, lambda to: to.update(list(rows), metadatas=metadatas))

    def update_counts(self, rows: Rows) -> None:
        """`update`, for access counts. A process that has only searched calls no other write."""
        self.update(rows)

    def delete(self, ids: Sequence[str]) -> None:
        for batch in batches(ids, self.batch_size):
            self._write([], methodcaller("delete", ids=batch))

    def mark_format(self) -> None:
        """Record this release's format wherever one is read before the collection opens."""

    def owe_scrub(self, *, deferred: bool) -> None:
        """Record, before erasing, that the files will need a scrub."""

    def unscrubbed(self) -> int:
        """How many erasures there have been since the last scrub."""
        return 0

    def scrub(self) -> None:
        """Remove from the files all that is no longer in a row."""

    def close(self) -> None:
        with self._mutex:
            client, self._client = self._client, None
            if client is not None:
                client.close()

    def _call(self, request: "Callable[[Collection], T]") -> T:
        self._refuse_if_inherited()
        if (client := self._client) is None:
            raise StoreError("The store is closed. Create a new MemoryEngine.")
        return client.on_rows(request)

    def _write(self, rows: Sequence[Row], request: WriteRequest) -> None:
        """Every write passes through here. `rows` are those that the request sends."""
        self._call(request)

    def _as_metadatas(self, rows: Rows) -> list[Any]:
        return list(rows.values())

    def _fetch(self, **query: Any) -> dict[str, Row]:
        page = self._call(lambda rows: rows.get(include=["metadatas"], **query))
        rows: Any = page["metadatas"]
        return {id: row or {} for id, row in zip(page["ids"], rows, strict=True)}

    def _ids(self, where: Any) -> list[str]:
        ids: list[str] = []
        while True:
            page = self.page_of_ids(where, self.list_size, offset=len(ids))
            ids += page
            if len(page) < self.list_size:
                return ids

    def _refuse_if_inherited(self) -> None:
        # The call would otherwise hang inside Chroma.
        if self.is_inherited:
            raise StoreError(_FORK_ADVICE)


def batches(items: Sequence[str], size: int) -> Iterator[list[str]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])


def placeholders(count: int, dimension: int = 1) -> NDArray[np.float32]:
    """Vectors that mean nothing. They differ, since an index cannot split identical points."""
    random = np.random.default_rng()
    if dimension == 1:
        # By cosine they must tie exactly. A rounding error can lead hnswlib away from its entry
        # point to where all points are deleted, and there it crashes.
        lengths = 1 + random.random((count, 1), np.float32)
        return np.where(lengths * (1 / lengths) == 1, lengths, 1)
    # Among real vectors, a random one is close to no query.
    return unit(random.standard_normal((count, dimension), np.float32))


def refuse_embedded_after_fork() -> None:
    """Embedded Chroma hangs in the child of a process that ran it, even on another folder."""
    if _parent_ran_chroma:
        raise StoreError(_FORK_ADVICE)


def embedded_has_run() -> bool:
    """Whether this process may have started Chroma's threads, for us or for anyone else."""
    return "chromadb.api.rust" in sys.modules


def _after_fork_in_child() -> None:
    global _parent_ran_chroma
    _parent_ran_chroma = embedded_has_run()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
