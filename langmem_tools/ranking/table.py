"""Memories laid out for numpy."""

import gc
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.validation import fold

Mask = NDArray[np.bool_]

_FLAGS = ("alive", "pinned", "is_turn", "is_constraint", "is_indexed", "is_revised")
_NUMBERS = ("created", "updated", "expires", "valid_from", "valid_until", "due", "uses")
_COLUMNS = np.dtype(
    [*((name, np.bool_) for name in _FLAGS), *((name, np.float64) for name in _NUMBERS)], align=True
)


class Index(Protocol):
    """Something computed from a table's entries. It only grows, so readers need no lock."""

    def extend(self, entries: Sequence[Entry]) -> None:
        """Take in the entries of the next slots."""


IndexT = TypeVar("IndexT", bound=Index)


class MemoryTable:
    """Entries in numbered slots, with the fields that every search reads as columns.

    Slots are only ever appended: a changed memory takes a new slot and its old one is marked
    dead. So an index keeps up by reading the slots that it has not seen, and a mask from `alive`
    stays true to its moment while another thread writes.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: list[Entry] = []
        self.slots: dict[str, int] = {}
        self._rows = np.zeros(0, _COLUMNS)
        self._writing = threading.Lock()
        self._indexes: dict[Callable[[], Index], tuple[Index, int]] = {}
        self._indexing: dict[Callable[[], Index], threading.Lock] = {}
        self.put(entries)

    def __len__(self) -> int:
        return len(self.slots)

    def alive(self) -> Mask:
        with self._writing:
            alive: Mask = self._rows["alive"][: len(self.entries)].copy()
        return alive

    def column(self, name: str, size: int | None = None) -> NDArray[Any]:
        """A value for each of the first slots. Times are POSIX seconds, and infinite if unset."""
        return self._rows[name][: len(self.entries) if size is None else size]

    def index(self, kind: Callable[[], IndexT]) -> IndexT:
        """The table's index of this kind, built on first use and brought up to date."""
        built = self._indexes.get(kind)
        if built is None or built[1] < len(self.entries):
            with self._indexing.setdefault(kind, threading.Lock()), collector_paused():
                # Taken out while it changes, so that an interrupt cannot leave a half-built one.
                index, seen = self._indexes.pop(kind) if kind in self._indexes else (kind(), 0)
                if unseen := self.entries[seen:]:
                    index.extend(unseen)
                built = self._indexes[kind] = (index, seen + len(unseen))
        return cast(IndexT, built[0])

    def put(self, entries: Iterable[Entry]) -> None:
        """Add entries, each taking the place of any earlier one with its id."""
        added = list(entries)
        rows = np.array([_row_of(entry) for entry in added], _COLUMNS)
        with self._writing:
            start, end = len(self.entries), len(self.entries) + len(added)
            if end > len(self._rows):
                self._rows = np.resize(self._rows, end + end // 2)
            self._rows[start:end] = rows
            self.entries += added
            for slot, entry in enumerate(added, start):
                if (old := self.slots.get(entry.record.id)) is not None:
                    self._rows["alive"][old] = False
                self.slots[entry.record.id] = slot

    def remove(self, id: str) -> None:
        with self._writing:
            if (slot := self.slots.pop(id, None)) is not None:
                self._rows["alive"][slot] = False

    def note_use(self, id: str, count: int, when: datetime) -> None:
        with self._writing:
            if (slot := self.slots.get(id)) is not None:
                self.entries[slot] = self.entries[slot].used(count, when)
                self._rows["uses"][slot] += count


@contextmanager
def collector_paused() -> Iterator[None]:
    """Filling a table or an index makes many objects and no cycles: collecting only slows it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _row_of(entry: Entry) -> tuple[object, ...]:
    record = entry.record
    return (
        True,
        record.pinned,
        entry.turn is not None,
        fold(record.type) == "constraint",
        entry.is_indexed,
        entry.version > 0,
        record.created_at.timestamp(),
        record.updated_at.timestamp(),
        record.expires_at.timestamp() if record.expires_at else math.inf,
        record.valid_from.timestamp(),
        entry.ends_at.timestamp() if entry.ends_at else math.inf,
        record.due_at.timestamp() if record.due_at else math.inf,
        record.access_count,
    )
