"""What ranking computes from a table's entries once, and extends as the table grows."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from langmem_tools.domain.entry import Entry, Turn, searchable_text
from langmem_tools.language.dates import TIME_TERMS
from langmem_tools.language.words import terms

Floats = NDArray[np.float32]
Slots = NDArray[np.intp]

# The turns around a turn, by their distance from it.
NEIGHBOURS = (-1, 1, -2, 2)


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

    def cosines(self, vector: Floats, size: int) -> Floats:
        """The cosine of each of the first slots with `vector`, in its closest window."""
        # Unlike `@`, vecdot starts no BLAS threads, which would spin on and slow the embedder.
        cosines: Floats = np.vecdot(self.vectors[:size], vector)
        slots = self._further_slots.rows
        if count := np.searchsorted(slots, size):
            np.maximum.at(cosines, slots[:count], np.vecdot(self._further.rows[:count], vector))
        return cosines


class WordIndex:
    """The slots that hold each term, and what else a memory's words tell."""

    def __init__(self) -> None:
        self._in_text: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self._in_subject: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self.lengths = _Growing(np.float32)
        self.has_subject = _Growing(np.bool_)
        self.tells_time = _Growing(np.bool_)

    def extend(self, entries: Sequence[Entry]) -> None:
        columns = []
        in_text = self._in_text
        for slot, entry in enumerate(entries, len(self.lengths.rows)):
            record = entry.record
            own = terms(searchable_text(record))
            subject = terms(record.subject) if record.subject else ()
            for term in own:
                in_text[term].append(slot)
            for term in subject:
                self._in_subject[term].append(slot)
            columns.append((len(own), bool(subject), not own.isdisjoint(TIME_TERMS)))
        lengths, has_subject, tells_time = zip(*columns, strict=True)
        self.lengths.extend(lengths)
        self.has_subject.extend(has_subject)
        self.tells_time.extend(tells_time)

    def holding(self, term: str) -> Slots:
        return _slots(self._in_text.get(term, b""))

    def about(self, names: Sequence[str]) -> Slots:
        """The slots whose subject holds any of these terms."""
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

    def holding(self, text: str) -> Slots:
        return np.flatnonzero(self._hashes.rows == hash(text.strip().casefold()))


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
