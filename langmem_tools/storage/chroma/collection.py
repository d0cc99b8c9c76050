"""Flat rows in one Chroma collection, found by id or by one field.

Everything lives in a row's metadata, vectors included, and Chroma's own index gets a placeholder:
whatever entered that index's files could be neither encrypted nor reliably erased.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import httpx
import numpy as np
from chromadb.api.models.Collection import Collection as ChromaCollection
from chromadb.errors import ChromaError
from numpy.typing import NDArray

from langmem_tools.errors import LangmemToolsError, StoreError
from langmem_tools.storage.chroma.clients import Connection

# Values are strings and integers. In a write, None removes the field.
Row = dict[str, Any]
Rows = Mapping[str, Row]


class BusyError(StoreError):
    """Someone else has held the lock for too long."""


def batches(items: Sequence[str], size: int) -> Iterator[list[str]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])


@contextmanager
def store_errors() -> Iterator[None]:
    """Turn whatever Chroma or the system raises into a `StoreError`."""
    try:
        yield
    except LangmemToolsError:
        raise
    except Exception as error:  # noqa: BLE001 - Chroma's HTTP client raises bare Exceptions
        raise StoreError(_explain(error)) from None


def _explain(error: Exception) -> str:
    retry = "A write may or may not have arrived; it is safe to repeat the call."
    if isinstance(error, httpx.TimeoutException):
        return f"The Chroma server did not answer in time. Check it, or raise `timeout`. {retry}"
    if isinstance(error, httpx.TransportError):
        return f"The Chroma server cannot be reached ({error}). Check that it is running. {retry}"
    if isinstance(error, ChromaError | OSError):
        return f"The store failed: {error}"
    # Any other message might quote the row.
    return f"The store failed with {type(error).__name__}. Check that its location is Chroma's."


class Collection:
    """A collection that only this process can reach. Subclasses add folders and servers."""

    # Whether `exclusive` really keeps other writers out.
    has_lock = True
    # The most rows that one `put` or `update` takes. It writes all of them or none.
    batch_size = 5000
    default_timeout = 120.0
    _filter_size = 1000
    _list_size = 30_000

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection

    def exclusive(self, timeout: float) -> AbstractContextManager[object]:
        """Hold the collection. Every call but `revision` and `close` is made inside."""
        return nullcontext()

    def revision(self) -> bytes | None:
        """A cheap value that changes when someone else writes; None if there is no telling."""
        return b""

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        found: dict[str, Row] = {}
        for batch in batches(ids, self.batch_size):
            found.update(self._fetch(ids=batch))
        return found

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        for batch in batches(values, self._filter_size):
            offset = 0
            while page := self._fetch(
                where={field: {"$in": batch}}, limit=self.batch_size, offset=offset
            ):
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

    def check(self, row: Row) -> None:
        """Raise `InvalidInputError` if the row is more than the collection accepts."""

    def create(self, id: str, row: Row) -> None:
        """Add a row unless it exists."""
        metadatas = self._outgoing({id: row})
        with self._writing(metadatas) as collection:
            collection.add([id], placeholders(1), metadatas)

    def put(self, rows: Rows) -> None:
        """Add rows, or merge the fields into those that exist."""
        metadatas = self._outgoing(rows)
        with self._writing(metadatas) as collection:
            collection.upsert(list(rows), placeholders(len(rows)), metadatas)

    def update(self, rows: Rows) -> None:
        """Merge the fields into the rows that exist, and skip the others."""
        metadatas = self._outgoing(rows)
        with self._writing(metadatas) as collection:
            collection.update(list(rows), metadatas=metadatas)

    def delete(self, ids: Sequence[str]) -> None:
        for batch in batches(ids, self.batch_size):
            with self._writing([]) as collection:
                collection.delete(batch)

    def mark_format(self) -> None:
        """Record this release's format wherever one is read before the collection opens."""

    def owe_scrub(self, *, deferred: bool) -> None:
        """Record, before erasing, that the files will need a scrub."""

    def scrub(self) -> None:
        """If a scrub is owed, remove from the files all that is no longer in a row."""

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    @property
    def _collection(self) -> ChromaCollection:
        if self._connection is None:
            raise StoreError("The store is closed. Create a new MemoryEngine.")
        return self._connection.collection

    @contextmanager
    def _writing(self, rows: Sequence[Row]) -> Iterator[ChromaCollection]:
        with store_errors():
            yield self._collection

    def _outgoing(self, rows: Rows) -> list[Any]:
        return list(rows.values())

    def _fetch(self, **query: Any) -> dict[str, Row]:
        with store_errors():
            page = self._collection.get(include=["metadatas"], **query)
        rows: Any = page["metadatas"]
        return {id: row or {} for id, row in zip(page["ids"], rows, strict=True)}

    def _list(self, where: Any) -> list[str]:
        ids: list[str] = []
        while True:
            with store_errors():
                page = self._collection.get(
                    where=where, include=[], limit=self._list_size, offset=len(ids)
                )["ids"]
            ids += page
            if len(page) < self._list_size:
                return ids


def placeholders(count: int) -> NDArray[np.float32]:
    # Spread out, since an index that clusters its points cannot split identical ones.
    return 1 + np.random.default_rng().random((count, 1), np.float32)
