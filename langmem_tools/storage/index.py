"""Answering reads from the process's own memory, which every store does for some owners.

An `OwnerIndex` holds all the entries of one owner, and an `OwnerCache` keeps the indexes that were
used last. Each store has its own way to tell whether an index is still current.
"""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Generic, TypeVar, get_args

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import fold
from langmem_tools.ranking.table import Candidates, Mask, MemoryTable
from langmem_tools.storage.protocol import By, keys_of

# The least recently used owners leave the cache once either bound is passed.
MAX_ENTRIES = 150_000
MAX_OWNERS = 5_000
# A caller has up to seven owners, and those stay however large they are.
_MIN_OWNERS = 7


class OwnerIndex(MemoryTable):
    """A table that can also look up and filter. One thread may write while any number read."""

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

    def compacted(self) -> "OwnerIndex":
        """This index or, once dead slots outnumber the live ones, a new one without them."""
        if len(self.entries) <= 2 * len(self):
            return self
        return OwnerIndex(self.entries[slot] for slot in sorted(self.slots.values()))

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
        for kind, labels in label_tests(filter):
            slots = self.index(_SlotsByLabel).slots
            yield _mask_of([at for label in labels for at in slots.get((kind, label), ())], size)
        if filter.ids is not None:
            yield _mask_of([self.slots.get(id, size) for id in filter.ids], size)


def labels_of(entry: Entry) -> list[tuple[str, str]]:
    """The type, subject and tags by which a filter finds an entry, as pairs of kind and label."""
    record = entry.record
    labels = [("type", fold(record.type))]
    if record.subject:
        labels.append(("subject", fold(record.subject)))
    return labels + [("tag", fold(tag)) for tag in record.tags]


def label_tests(filter: Filter) -> list[tuple[str, list[str]]]:
    """Pairs of a kind and labels. To pass the filter, an entry needs one label of every pair."""
    tests = [("type", list(filter.types))] if filter.types else []
    if filter.subject:
        tests.append(("subject", [filter.subject]))
    return tests + [("tag", [tag]) for tag in filter.tags]


def newest_first(found: Sequence[Candidates], limit: int | None, offset: int) -> list[Entry]:
    """A page of several owners' entries, in the order of `Store.select`."""
    if not found:
        return []
    slots_of_each = [np.flatnonzero(some.mask) for some in found]
    slots = np.concatenate(slots_of_each)
    owners = np.repeat(range(len(found)), [len(some) for some in slots_of_each])
    created = np.concatenate([some.column("created")[some.mask] for some in found])
    page = np.argsort(created, kind="stable")[::-1][offset:][:limit]
    places = zip(owners[page].tolist(), slots[page].tolist(), strict=True)
    return [found[owner].entries[slot] for owner, slot in places]


class _SlotsByKey:
    """A table's slots by the hash of each lookup key of one kind, dead ones included."""

    def __init__(self, by: By) -> None:
        self.slots: defaultdict[int, list[int]] = defaultdict(list)
        self._by, self._size = by, 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, entry in enumerate(entries, self._size):
            for key in keys_of(entry, self._by):
                self.slots[hash(key)].append(slot)
        self._size += len(entries)


# A table knows each of its indexes by the function that makes it, so these must stay the same.
_KEY_INDEXES = {by: partial(_SlotsByKey, by) for by in get_args(By)}


class _SlotsByLabel:
    """A table's slots by type, subject and tag, dead ones included."""

    def __init__(self) -> None:
        self.slots: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._size = 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, entry in enumerate(entries, self._size):
            for label in labels_of(entry):
                self.slots[label].append(slot)
        self._size += len(entries)


def _mask_of(slots: Sequence[int], size: int) -> Mask:
    # Another thread may have added slots since the size was read. They all land on one extra
    # element, which is cut off.
    mask = np.zeros(size + 1, np.bool_)
    mask[np.minimum(np.array(slots, np.intp), size)] = True
    return mask[:size]


@dataclass
class CachedOwner:
    """Each store adds the fields that tell it whether the index is current."""

    index: OwnerIndex = field(default_factory=OwnerIndex)
    # Held while the index changes, so that loading one owner holds up no other.
    lock: threading.Lock = field(default_factory=threading.Lock)


CachedT = TypeVar("CachedT", bound=CachedOwner)


class OwnerCache(Generic[CachedT]):
    """The most recently used owners, by their keys. Safe to use from any thread."""

    def __init__(self, new: Callable[[], CachedT]) -> None:
        self._new = new
        self._owners: OrderedDict[str, CachedT] = OrderedDict()
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self._total_size = 0

    def peek(self, key: str) -> CachedT | None:
        """An owner if it is cached. This does not count as a use."""
        return self._owners.get(key)

    def use(self, key: str) -> CachedT:
        """An owner, whose index is empty if it was not cached."""
        with self._lock:
            if key not in self._owners:
                self._owners[key] = self._new()
            self._owners.move_to_end(key)
            return self._owners[key]

    def trim(self, key: str, owner: CachedT) -> None:
        """Get back within the bounds after an owner's index has changed. Hold its lock."""
        owner.index = owner.index.compacted()
        with self._lock:
            if key in self._owners:
                size = len(owner.index.entries)
                self._total_size += size - self._sizes.get(key, 0)
                self._sizes[key] = size
            while self._is_over_a_bound():
                oldest, _ = self._owners.popitem(last=False)
                self._total_size -= self._sizes.pop(oldest, 0)

    def clear(self) -> None:
        with self._lock:
            self._owners.clear()
            self._sizes, self._total_size = {}, 0

    def _is_over_a_bound(self) -> bool:
        count = len(self._owners)
        return count > MAX_OWNERS or (count > _MIN_OWNERS and self._total_size > MAX_ENTRIES)
