"""One owner's entries in process memory: one way for a store to answer reads."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import get_args

import numpy as np

from langmem_tools.domain.entry import Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import fold
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates, Mask, MemoryTable
from langmem_tools.storage.lookups import By, keys_of


class _Keys:
    """A table's slots by the hash of each lookup key of one kind, dead ones included."""

    def __init__(self, by: By) -> None:
        self.slots: defaultdict[int, list[int]] = defaultdict(list)
        self._by, self._size = by, 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, entry in enumerate(entries, self._size):
            for key in keys_of(entry, self._by):
                self.slots[hash(key)].append(slot)
        self._size += len(entries)


_KEY_INDEXES = {by: partial(_Keys, by) for by in get_args(By)}


class _Labels:
    """A table's slots by type, subject and tag, dead ones included."""

    def __init__(self) -> None:
        self.slots: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._size = 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, entry in enumerate(entries, self._size):
            record = entry.record
            self.slots["type", fold(record.type)].append(slot)
            if record.subject:
                self.slots["subject", fold(record.subject)].append(slot)
            for tag in record.tags:
                self.slots["tag", fold(tag)].append(slot)
        self._size += len(entries)


class OwnerIndex(MemoryTable):
    """One thread at a time may write to it, while any number read."""

    def compacted(self) -> "OwnerIndex":
        """This index or, once dead slots outnumber the live ones, a new one without them."""
        if len(self.entries) <= 2 * len(self):
            return self
        return OwnerIndex(self.entries[slot] for slot in sorted(self.slots.values()))

    def lookup(self, by: By, keys: Iterable[str]) -> list[Entry]:
        if by == "id":
            return [self.entries[at] for at in map(self.slots.get, keys) if at is not None]
        alive, index = self.alive(), self.index(_KEY_INDEXES[by])
        slots = {slot for key in keys for slot in index.slots.get(hash(key), ())}
        return [self.entries[slot] for slot in sorted(slots) if slot < len(alive) and alive[slot]]

    def matching(self, filter: Filter) -> Candidates:
        mask = self.alive()
        for passing in (*self._by_columns(filter, len(mask)), *self._by_labels(filter, len(mask))):
            mask &= passing
        if filter.where:
            slots = np.flatnonzero(mask).tolist()
            mask[slots] = [filter.passes_where(self.entries[at].record.metadata) for at in slots]
        return Candidates(self, mask)

    def _by_columns(self, filter: Filter, size: int) -> Iterable[Mask]:
        flags = {
            "pinned": filter.pinned,
            "is_turn": filter.turns,
            "is_indexed": filter.indexed,
            "is_revised": filter.revised,
        }
        for name, wanted in flags.items():
            if wanted is not None:
                yield self.column(name, size) == wanted
        bounds: list[tuple[str, np.ufunc, datetime | None]] = [
            ("expires", np.greater, filter.now),
            ("created", np.greater_equal, filter.since),
            ("created", np.less_equal, filter.until),
            ("valid_from", np.less_equal, filter.valid_by),
            ("due", np.less, filter.due_before),
            ("valid_until", np.greater, filter.not_ended_by),
        ]
        for name, compare, time in bounds:
            if time is not None:
                yield compare(self.column(name, size), time.timestamp())

    def _by_labels(self, filter: Filter, size: int) -> Iterable[Mask]:
        subjects = [filter.subject] if filter.subject else []
        tags = [("tag", [tag]) for tag in filter.tags]
        for field, labels in [("type", filter.types), ("subject", subjects), *tags]:
            if labels:
                slots = self.index(_Labels).slots
                yield _mask_of([at for one in labels for at in slots.get((field, one), ())], size)
        if filter.ids is not None:
            yield _mask_of([self.slots.get(id, size) for id in filter.ids], size)


def _mask_of(slots: Sequence[int], size: int) -> Mask:
    # The spare place takes the slots that another thread has added since the size was read.
    mask = np.zeros(size + 1, np.bool_)
    mask[np.minimum(np.array(slots, np.intp), size)] = True
    return mask[:size]


class IndexedReads(ABC):
    """A store's reads, given only a way to get its owners' indexes as they are now."""

    @abstractmethod
    def _indexes(self, owners: Sequence[Owner]) -> list[OwnerIndex]: ...

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        return [entry for index in self._indexes(owners) for entry in index.lookup(by, keys)]

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        if not (found := self._matching(owners, filter)):
            return []
        slots = [np.flatnonzero(some.mask) for some in found]
        created = np.concatenate([some.column("created")[some.mask] for some in found])
        tables, all_slots = np.repeat(range(len(found)), list(map(len, slots))), np.hstack(slots)
        order = np.argsort(created, kind="stable")[::-1][offset:][:limit]
        places = zip(tables[order].tolist(), all_slots[order].tolist(), strict=True)
        return [found[table].entries[slot] for table, slot in places]

    def count(self, owners: Sequence[Owner], filter: Filter) -> int:
        return sum(some.size for some in self._matching(owners, filter))

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        return self._matching(owners, filter)

    def _matching(self, owners: Sequence[Owner], filter: Filter) -> list[Candidates]:
        return [index.matching(filter) for index in self._indexes(owners)]
