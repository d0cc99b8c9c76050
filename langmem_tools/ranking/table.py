"""Memories laid out for numpy.

A `MemoryTable` holds an owner's entries in numbered slots. Its indexes are built on first use.
`Candidates` are the slots that one call may consider, and are all that a store hands to ranking.
"""

import math
import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from langmem_tools.domain.entry import Entry, Turn, searchable_text
from langmem_tools.domain.validation import fold
from langmem_tools.language.dates import TIME_TERMS
from langmem_tools.language.detection import is_foreign
from langmem_tools.language.foreign import foreign_stems
from langmem_tools.language.words import terms

Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]
Slots = NDArray[np.intp]

# The turns around a turn, by their distance from it.
NEIGHBOURS = (-1, 1, -2, 2)

_FLAGS = ("alive", "pinned", "is_turn", "is_constraint", "may_be_owed", "is_indexed", "is_revised")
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
        # One array for each column, since a search reads a few of them whole.
        self._columns = {name: np.zeros(0, _COLUMNS[name]) for name in (*_FLAGS, *_NUMBERS)}
        self._writing = threading.Lock()
        self._indexes: dict[Callable[[], Index], tuple[Index, int]] = {}
        self._indexing: dict[Callable[[], Index], threading.Lock] = {}
        self.put(entries)

    def __len__(self) -> int:
        return len(self.slots)

    def alive(self) -> Mask:
        with self._writing:
            alive: Mask = self._columns["alive"][: len(self.entries)].copy()
        return alive

    def column(self, name: str, size: int | None = None) -> NDArray[Any]:
        """A value for each of the first slots. Times are POSIX seconds, and infinite if unset."""
        return self._columns[name][: len(self.entries) if size is None else size]

    def index(self, kind: Callable[[], IndexT]) -> IndexT:
        """The table's index of this kind, built on first use and brought up to date."""
        built = self._indexes.get(kind)
        if built is None or built[1] < len(self.entries):
            with self._indexing.setdefault(kind, threading.Lock()):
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
            for name, column in self._columns.items():
                if end > len(column):
                    column = self._columns[name] = np.resize(column, end + end // 2)
                column[start:end] = rows[name]
            self.entries += added
            for slot, entry in enumerate(added, start):
                if (old := self.slots.get(entry.record.id)) is not None:
                    self._columns["alive"][old] = False
                self.slots[entry.record.id] = slot

    def remove(self, id: str) -> None:
        with self._writing:
            if (slot := self.slots.pop(id, None)) is not None:
                self._columns["alive"][slot] = False

    def note_use(self, id: str, count: int, when: datetime) -> None:
        with self._writing:
            if (slot := self.slots.get(id)) is not None:
                self.entries[slot] = self.entries[slot].used(count, when)
                self._columns["uses"][slot] += count


def _row_of(entry: Entry) -> tuple[object, ...]:
    record, kind = entry.record, fold(entry.record.type)
    return (
        True,
        record.pinned,
        entry.turn is not None,
        kind == "constraint",
        kind == "commitment" or record.due_at is not None,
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


class _Growing:
    """An array that takes new rows in amortised constant time."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.rows: NDArray[Any] = np.zeros(0, dtype)
        self._room = self.rows

    def extend(self, rows: Sequence[Any] | NDArray[Any]) -> None:
        start, end = len(self.rows), len(self.rows) + len(rows)
        if end > len(self._room):
            self._room = np.empty((end + end // 4, *np.shape(rows[0])), self.rows.dtype)
            if start:
                self._room[:start] = self.rows
        self._room[start:end] = rows
        self.rows = self._room[:end]


class VectorIndex:
    """Every slot's first vector in one matrix, and long texts' further windows in another."""

    def __init__(self) -> None:
        self._first = _Growing(np.float32)
        self._further = _Growing(np.float32)
        self._further_slots = _Growing(np.intp)

    @property
    def vectors(self) -> Floats:
        return self._first.rows

    def extend(self, entries: Sequence[Entry]) -> None:
        windows = [entry.embedding.vectors for entry in entries]
        for slot, vectors in enumerate(windows, len(self.vectors)):
            if len(vectors) > 1:
                self._further.extend(vectors[1:])
                self._further_slots.extend([slot] * (len(vectors) - 1))
        self._first.extend(np.array([vectors[0] for vectors in windows]))

    def cosines(self, vectors: Floats, size: int) -> Floats:
        """A row for each of `vectors`: its cosines with the first slots' closest windows."""
        # Unlike `@`, vecdot starts no BLAS threads, which would spin on and slow the embedder.
        cosines: Floats = np.vecdot(self.vectors[:size, None], vectors)
        slots = self._further_slots.rows
        if count := slots.searchsorted(size):
            further = np.vecdot(self._further.rows[:count, None], vectors)
            np.maximum.at(cosines, slots[:count], further)
        return cosines.T


class WordIndex:
    """The slots that hold each term, and what else a memory's words tell."""

    def __init__(self) -> None:
        self._in_text: defaultdict[str, array[int]] = defaultdict(partial(array, "i"))
        self.lengths = _Growing(np.float32)
        self.tells_time = _Growing(np.bool_)

    def extend(self, entries: Sequence[Entry]) -> None:
        columns = []
        in_text = self._in_text
        for slot, entry in enumerate(entries, len(self.lengths.rows)):
            text = searchable_text(entry.record)
            own = terms(text)
            for term in chain(own, foreign_stems(text)):
                in_text[term].append(slot)
            columns.append((len(own), not own.isdisjoint(TIME_TERMS)))
        lengths, tells_time = zip(*columns, strict=True)
        self.lengths.extend(lengths)
        self.tells_time.extend(tells_time)

    def with_term(self, term: str) -> Slots:
        return _slots(self._in_text.get(term, b""))


class SubjectIndex:
    """The slots whose subject holds each term."""

    def __init__(self) -> None:
        self._in_subject: defaultdict[str, array[int]] = defaultdict(partial(array, "i"))
        self.has_subject = _Growing(np.bool_)

    def extend(self, entries: Sequence[Entry]) -> None:
        subjects = [terms(e.record.subject) if e.record.subject else () for e in entries]
        for slot, subject in enumerate(subjects, len(self.has_subject.rows)):
            for term in subject:
                self._in_subject[term].append(slot)
        self.has_subject.extend(list(map(bool, subjects)))

    def about(self, names: Sequence[str]) -> Slots:
        return _slots(b"".join(bytes(self._in_subject.get(name, b"")) for name in names))


def _slots(packed: "array[int] | bytes") -> Slots:
    # A copy, since an array cannot grow while another thread looks into it.
    return np.frombuffer(bytes(packed), np.intc).astype(np.intp)


class TextIndex:
    """The slots that hold each text, apart from case and outer whitespace."""

    def __init__(self) -> None:
        self._hashes = _Growing(np.int64)

    def extend(self, entries: Sequence[Entry]) -> None:
        self._hashes.extend([hash(entry.record.content.strip().casefold()) for entry in entries])

    def with_text(self, text: str) -> Slots:
        return np.flatnonzero(self._hashes.rows == hash(text.strip().casefold()))


class LanguageIndex:
    """The slots that are not in English. Only a foreign query needs to know."""

    def __init__(self) -> None:
        self.is_foreign = _Growing(np.bool_)

    def extend(self, entries: Sequence[Entry]) -> None:
        self.is_foreign.extend([is_foreign(entry.record.content) for entry in entries])


class EpisodeIndex:
    """Which memories belong together: those of one day and conversation, and adjacent turns."""

    def __init__(self) -> None:
        self._episode_ids: dict[tuple[str | None, int], int] = {}
        self._turn_slots: dict[tuple[str, int], int] = {}
        self.episodes = _Growing(np.intp)
        self.asks = _Growing(np.bool_)
        # A column for each of `NEIGHBOURS`, holding a slot or -1.
        self.neighbours = _Growing(np.intp)

    def extend(self, entries: Sequence[Entry]) -> None:
        start = len(self.episodes.rows)
        self.episodes.extend([self._episode_of(entry) for entry in entries])
        self.asks.extend(["?" in e.record.content or "？" in e.record.content for e in entries])
        self.neighbours.extend(np.full((len(entries), len(NEIGHBOURS)), -1))
        for slot, entry in enumerate(entries, start):
            if entry.turn:
                self._link(slot, entry.turn)

    def _episode_of(self, entry: Entry) -> int:
        conversation = entry.turn.conversation if entry.turn else None
        key = (conversation, entry.record.created_at.toordinal())
        return self._episode_ids.setdefault(key, len(self._episode_ids))

    def _link(self, slot: int, turn: Turn) -> None:
        self._turn_slots[turn] = slot
        neighbours = self.neighbours.rows
        for column, distance in enumerate(NEIGHBOURS):
            other = self._turn_slots.get((turn.conversation, turn.position + distance))
            if other is not None:
                neighbours[slot, column] = other
                neighbours[other, NEIGHBOURS.index(-distance)] = slot


class WordCounts(NamedTuple):
    """How many memories there are, and how many of them hold each of some terms."""

    size: int
    holders: Mapping[str, int]


class KnownWords(NamedTuple):
    """What a database has told of a shortlist's words. It mostly spares building a `WordIndex`."""

    # For each of the query's terms, the slots that hold it.
    slots: Mapping[str, Slots]
    lengths: Floats


@dataclass(frozen=True, eq=False)
class Candidates:
    """The slots of a table that one call may consider, as they were at one moment.

    Every array here is as long as `mask`, whatever has been added to the table since.
    """

    table: MemoryTable
    mask: Mask
    # Given when the table holds only the best of an owner's memories: the counts among them all.
    word_counts: WordCounts | None = None
    known_words: KnownWords | None = None

    @classmethod
    def of(cls, entries: Iterable[Entry], word_counts: WordCounts | None = None) -> Self:
        table = MemoryTable(entries)
        return cls(table, table.alive(), word_counts)

    def where(self, mask: Mask) -> Self:
        return replace(self, mask=self.mask & mask)

    def without(self, ids: Iterable[str]) -> Self:
        mask = self.mask.copy()
        slots = (self.table.slots.get(id, len(mask)) for id in ids)
        mask[[slot for slot in slots if slot < len(mask)]] = False
        return replace(self, mask=mask)

    @property
    def entries(self) -> Sequence[Entry]:
        """By slot, those outside the mask included."""
        return self.table.entries

    @property
    def size(self) -> int:
        """How many memories these stand for."""
        return self.word_counts.size if self.word_counts else int(np.count_nonzero(self.mask))

    def column(self, name: str) -> NDArray[Any]:
        return self.table.column(name, len(self.mask))

    @property
    def vectors(self) -> Floats:
        """Each slot's first window."""
        return self.table.index(VectorIndex).vectors[: len(self.mask)]

    def cosines(self, vector: Floats) -> Floats:
        """Each slot's cosine with `vector`, in its closest window."""
        cosines: Floats = self.cosines_of_each(vector[None])[0]
        return cosines

    def cosines_of_each(self, vectors: Floats) -> Floats:
        """A row of `cosines` for each vector. The table is read once, which is the larger cost."""
        return self.table.index(VectorIndex).cosines(vectors, len(self.mask))

    def with_term(self, term: str) -> Slots:
        if self.known_words and term in self.known_words.slots:
            return self._within(self.known_words.slots[term])
        return self._within(self.table.index(WordIndex).with_term(term))

    def about(self, names: Sequence[str]) -> Slots:
        """The slots whose subject holds any of these terms."""
        return self._within(self.table.index(SubjectIndex).about(names))

    def with_text(self, text: str) -> Slots:
        """The slots with this content, apart from case and outer whitespace."""
        return self._within(self.table.index(TextIndex).with_text(text))

    @property
    def lengths(self) -> Floats:
        """Each slot's number of distinct terms."""
        if self.known_words:
            return self.known_words.lengths
        return self.table.index(WordIndex).lengths.rows[: len(self.mask)]

    @property
    def has_subject(self) -> Mask:
        return self.table.index(SubjectIndex).has_subject.rows[: len(self.mask)]

    @property
    def tells_time(self) -> Mask:
        return self.table.index(WordIndex).tells_time.rows[: len(self.mask)]

    @property
    def is_foreign(self) -> Mask:
        return self.table.index(LanguageIndex).is_foreign.rows[: len(self.mask)]

    @property
    def episodes(self) -> Slots:
        """A number for each slot, shared by those of one day and conversation."""
        return self.table.index(EpisodeIndex).episodes.rows[: len(self.mask)]

    @property
    def asks(self) -> Mask:
        return self.table.index(EpisodeIndex).asks.rows[: len(self.mask)]

    @property
    def neighbours(self) -> Slots:
        """For each slot, the slots of the turns around it, or -1."""
        around = self.table.index(EpisodeIndex).neighbours.rows[: len(self.mask)].copy()
        around[around >= len(self.mask)] = -1
        return around

    def _within(self, slots: Slots) -> Slots:
        if len(self.table.entries) > len(self.mask):
            slots = slots[slots < len(self.mask)]
        return slots[self.mask[slots]]
