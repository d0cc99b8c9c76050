"""What the store needs from a database: flat rows, found by id or by one field."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

# Values are strings and integers. In a write, None removes the field.
Row = dict[str, Any]
Rows = Mapping[str, Row]


class Backend(Protocol):
    """Every method raises `StoreError` when the database fails."""

    # Whether `exclusive` really keeps other writers out. On a server it cannot.
    has_lock: bool
    # The most rows that one `put` or `update` takes. It writes all of them or none.
    batch_size: int
    # Seconds to wait when the user names no timeout.
    default_timeout: float

    def exclusive(self, timeout: float) -> AbstractContextManager[object]:
        """Hold the database. Every call below but `revision` and `close` is made inside."""

    def revision(self) -> bytes | None:
        """A cheap value that changes when someone else writes; None if there is no telling."""

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        """Those of the rows that exist."""

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        """The rows whose field has one of the values."""

    def find_ids(self, field: str, value: str) -> list[str]: ...

    def find_ids_up_to(self, field: str, bound: int) -> list[str]: ...

    def all_ids(self) -> list[str]: ...

    def check(self, row: Row) -> None:
        """Raise `InvalidInputError` if the row is more than the database accepts."""

    def create(self, id: str, row: Row) -> None:
        """Add a row unless it exists."""

    def put(self, rows: Rows) -> None:
        """Add rows, or merge the fields into those that exist."""

    def update(self, rows: Rows) -> None:
        """Merge the fields into the rows that exist, and skip the others."""

    def delete(self, ids: Sequence[str]) -> None: ...

    def owe_scrub(self, *, deferred: bool) -> None:
        """Record, before erasing, that the files will need a scrub."""

    def scrub(self) -> None:
        """If a scrub is owed, remove from the files all that is no longer in a row."""

    def close(self) -> None: ...


def batches(items: Sequence[str], size: int) -> Iterator[list[str]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])
