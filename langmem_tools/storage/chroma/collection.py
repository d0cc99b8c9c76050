"""Flat rows in one Chroma collection, found by id or by one field.

Everything lives in a row's metadata, vectors included. Chroma's own index gets a placeholder,
since what enters its files can be neither encrypted nor reliably erased. Only a server without a
key, which promises neither, gets real vectors as well: see shortlist.py.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
from chromadb.api.models.Collection import Collection as ChromaCollection
from numpy.typing import NDArray

from langmem_tools.embedding import unit
from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma.clients import Connection
from langmem_tools.storage.chroma.failures import BusyError, call

T = TypeVar("T")

# Values are strings and integers, and on a server lists. In a write, None removes the field.
Row = dict[str, Any]
Rows = Mapping[str, Row]

# In a row to be written: what goes to Chroma as its vector and its document, not as fields.
VECTOR, DOCUMENT = "#embedding", "#document"


def batches(items: Sequence[str], size: int) -> Iterator[list[str]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])


class Collection:
    """A collection that only this process can reach. Subclasses add folders and servers.

    Reads need no lock, and each sees a write whole or not at all. Writes are made in `exclusive`.
    """

    is_remote = False
    # The most rows that one `put` or `update` takes. It writes all of them or none.
    batch_size = 5000
    # That of the index, which its first row fixes for good.
    dimension = 1
    # Seconds that a call waits, unless it says otherwise.
    timeout = 120.0
    filter_size = 1000
    _list_size = 30_000

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self._mutex = threading.RLock()

    @contextmanager
    def exclusive(self, timeout: float, keys: Iterable[str] = ()) -> Iterator[None]:
        """Keep other writers away, at least from the owners and ledgers that have these keys."""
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
        return ""

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        found: dict[str, Row] = {}
        for batch in batches(ids, self.batch_size):
            found.update(self._fetch(ids=batch))
        return found

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        for batch in batches(values, self.filter_size):
            yield from self.matching({field: {"$in": batch}})

    def matching(self, where: Any) -> Iterator[tuple[str, Row]]:
        offset = 0
        while page := self._fetch(where=where, limit=self.batch_size, offset=offset):
            yield from page.items()
            if len(page) < self.batch_size:
                break
            offset += len(page)

    def find_ids(self, field: str, value: str) -> list[str]:
        return self._list({field: value})

    def find_ids_up_to(self, field: str, bound: int) -> list[str]:
        return self._list({field: {"$lte": bound}})

    def all_ids(self) -> list[str]:
        return self._list(None)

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

    def check(self, row: Row) -> None:
        """Raise `InvalidInputError` if the row is more than the collection accepts."""

    def create(self, id: str, row: Row) -> None:
        """Add a row unless it exists."""
        vectors, metadatas = placeholders(1, self.dimension), self._outgoing({id: row})
        self._write(metadatas, lambda collection: collection.add([id], vectors, metadatas))

    def put(self, rows: Rows) -> None:
        """Add rows, or merge the fields into those that exist."""
        spare, metadatas = placeholders(len(rows), self.dimension), self._outgoing(rows)
        vectors = np.array([row.get(VECTOR, spare[at]) for at, row in enumerate(rows.values())])
        texts: Any = [row.get(DOCUMENT) for row in rows.values()] if self.is_remote else None
        self._write(metadatas, lambda to: to.upsert(list(rows), vectors, metadatas, texts))

    def update(self, rows: Rows) -> None:
        """Merge the fields into the rows that exist, and skip the others."""
        metadatas = self._outgoing(rows)
        self._write(metadatas, lambda to: to.update(list(rows), metadatas=metadatas))

    def delete(self, ids: Sequence[str]) -> None:
        for batch in batches(ids, self.batch_size):
            self._write([], partial(ChromaCollection.delete, ids=batch))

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
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def _call(self, request: Callable[[ChromaCollection], T]) -> T:
        if (connection := self._connection) is None:
            raise StoreError("The store is closed. Create a new MemoryEngine.")
        return call(lambda: request(connection.collection), self.timeout)

    def _write(self, rows: Sequence[Row], request: Callable[[ChromaCollection], object]) -> None:
        self._call(request)

    def _outgoing(self, rows: Rows) -> list[Any]:
        return list(rows.values())

    def _fetch(self, **query: Any) -> dict[str, Row]:
        page = self._call(lambda rows: rows.get(include=["metadatas"], **query))
        rows: Any = page["metadatas"]
        return {id: row or {} for id, row in zip(page["ids"], rows, strict=True)}

    def _list(self, where: Any) -> list[str]:
        ids: list[str] = []
        while True:
            ids += (page := self.page_of_ids(where, self._list_size, len(ids)))
            if len(page) < self._list_size:
                return ids


def placeholders(count: int, dimension: int = 1) -> NDArray[np.float32]:
    """Spread out, since an index that clusters its points cannot split identical ones."""
    random = np.random.default_rng()
    if dimension == 1:
        return 1 + random.random((count, 1), np.float32)
    # Among real vectors, a random one is close to no query.
    return unit(random.standard_normal((count, dimension), np.float32))
