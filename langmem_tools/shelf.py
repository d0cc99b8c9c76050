"""One owner's memories in process memory, laid out for numpy."""

import copy
import gc
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from langmem_tools.entry import Entry
from langmem_tools.models import MemoryRecord

Mask = NDArray[np.bool_]

_COLUMNS = np.dtype(
    [
        ("alive", np.bool_),
        ("pinned", np.bool_),
        ("is_turn", np.bool_),
        ("created", np.float64),
        ("updated", np.float64),
        ("expires", np.float64),
        ("uses", np.int64),
        ("used", np.float64),
    ],
    align=True,
)


class Index(Protocol):
    """Something computed from a shelf's entries, slot by slot."""

    def extend(self, entries: Sequence[Entry]) -> None:
        """Take in the entries of the next slots."""


IndexT = TypeVar("IndexT", bound=Index)


class Shelf:
    """Entries in numbered slots, with the fields that every search reads as columns.

    Slots are only ever appended: a changed memory takes a new slot and its old one is marked
    dead. An index therefore keeps up by reading the slots it has not yet seen.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: list[Entry] = []
        self.slots: dict[str, int] = {}
        self._table = np.zeros(0, _COLUMNS)
        self._indexes: dict[Callable[[], Index], tuple[Index, int]] = {}
        self.put(entries)

    def __len__(self) -> int:
        return len(self.slots)

    def column(self, name: str) -> NDArray[Any]:
        """One value for each slot, dead ones included. Times are POSIX seconds."""
        return self._table[name][: len(self.entries)]

    def live(self, now: datetime) -> Mask:
        """The slots that are neither dead nor expired."""
        live: Mask = self.column("alive") & (self.column("expires") > now.timestamp())
        return live

    def is_live(self, slot: int, now: datetime) -> bool:
        return bool(self._table["alive"][slot] and self._table["expires"][slot] > now.timestamp())

    def index(self, kind: Callable[[], IndexT]) -> IndexT:
        """The shelf's index of this kind, built on first use and brought up to date."""
        # Taken out while it changes, so that an interrupt cannot leave a half-built one.
        index, seen = self._indexes.pop(kind) if kind in self._indexes else (kind(), 0)
        if seen < len(self.entries):
            with collector_paused():
                index.extend(self.entries[seen:])
        self._indexes[kind] = (index, len(self.entries))
        return cast(IndexT, index)

    def record(self, slot: int) -> MemoryRecord:
        """A slot's record with its current use, as a copy that a caller is free to change."""
        record = self.entries[slot].record
        uses, used = self._table["uses"][slot], self._table["used"][slot]
        return record.model_copy(
            update={
                "tags": list(record.tags),
                "metadata": copy.deepcopy(record.metadata) if record.metadata else {},
                "access_count": int(uses),
                "last_accessed_at": None if math.isnan(used) else datetime.fromtimestamp(used, UTC),
            }
        )

    def put(self, entries: Iterable[Entry]) -> None:
        """Add entries, each taking the place of any earlier one with its id."""
        added = list(entries)
        start, end = len(self.entries), len(self.entries) + len(added)
        if end > len(self._table):
            self._table = np.resize(self._table, end + end // 2)
        self._table[start:end] = [_columns_of(entry) for entry in added]
        self.entries += added
        for slot, entry in enumerate(added, start):
            self.remove(entry.record.id)
            self.slots[entry.record.id] = slot

    def remove(self, id: str) -> None:
        if (slot := self.slots.pop(id, None)) is not None:
            self._table["alive"][slot] = False

    def note_use(self, id: str, count: int, when: datetime) -> None:
        if (slot := self.slots.get(id)) is not None:
            self._table["uses"][slot] += count
            self._table["used"][slot] = when.timestamp()

    def compact(self) -> None:
        """Drop dead slots once they outnumber the live ones. This renumbers the slots."""
        if len(self.entries) > 2 * len(self.slots):
            kept = np.flatnonzero(self.column("alive"))
            self._table = self._table[kept]
            self.entries = [self.entries[slot] for slot in kept]
            self.slots = {entry.record.id: slot for slot, entry in enumerate(self.entries)}
            self._indexes.clear()


class Selection(NamedTuple):
    """The slots of one shelf that a call may consider."""

    shelf: Shelf
    mask: Mask


@contextmanager
def collector_paused() -> Iterator[None]:
    """Filling a shelf or an index makes many objects and no cycles: collecting only slows it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _columns_of(entry: Entry) -> tuple[object, ...]:
    record = entry.record
    return (
        True,
        record.pinned,
        entry.turn is not None,
        record.created_at.timestamp(),
        record.updated_at.timestamp(),
        record.expires_at.timestamp() if record.expires_at else math.inf,
        record.access_count,
        record.last_accessed_at.timestamp() if record.last_accessed_at else math.nan,
    )
