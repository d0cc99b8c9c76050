"""The memories that a store hands to ranking, and what ranking can ask about them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Entry
from langmem_tools.ranking.indexes import (
    EpisodeIndex,
    Floats,
    Slots,
    TextIndex,
    VectorIndex,
    WordIndex,
)
from langmem_tools.ranking.table import Mask, MemoryTable


class WordCounts(NamedTuple):
    """How many memories there are, and how many of them hold each of some terms."""

    size: int
    holders: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Candidates:
    """The slots of a table that one call may consider, as they were at one moment.

    Every array here is as long as `mask`, whatever has been added to the table since.
    """

    table: MemoryTable
    mask: Mask
    # Given when the table holds only the best of an owner's memories: the counts among them all.
    word_counts: WordCounts | None = None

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
        return self.table.index(VectorIndex).cosines(vector, len(self.mask))

    def holding(self, term: str) -> Slots:
        return self._within(self.table.index(WordIndex).holding(term))

    def about(self, names: Sequence[str]) -> Slots:
        """The slots whose subject holds any of these terms."""
        return self._within(self.table.index(WordIndex).about(names))

    def with_text(self, text: str) -> Slots:
        """The slots with this content, apart from case and outer whitespace."""
        return self._within(self.table.index(TextIndex).holding(text))

    @property
    def lengths(self) -> Floats:
        """Each slot's number of distinct terms."""
        return self.table.index(WordIndex).lengths.rows[: len(self.mask)]

    @property
    def has_subject(self) -> Mask:
        return self.table.index(WordIndex).has_subject.rows[: len(self.mask)]

    @property
    def tells_time(self) -> Mask:
        return self.table.index(WordIndex).tells_time.rows[: len(self.mask)]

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
        slots = slots[slots < len(self.mask)]
        return slots[self.mask[slots]]
