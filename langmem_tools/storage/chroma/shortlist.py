"""Reads a large owner through the indexes of a server, so that no process has to load it.

Chroma finds the rows that are near a query or hold its rarer words, and ranking orders those as it
would the whole owner. Where it cannot answer, a method returns None and the owner is loaded.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import unit
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.search import highest, period_told, rarity
from langmem_tools.ranking.table import NEIGHBOURS, Candidates, WordCounts
from langmem_tools.storage.chroma.collection import batches
from langmem_tools.storage.chroma.database import Database
from langmem_tools.storage.chroma.rows import OWNER, microseconds, owner_key_of, search_key
from langmem_tools.storage.lookups import By
from langmem_tools.storage.owner_index import OwnerIndex

# Up to this many entries, an owner is loaded: that takes 150 MB, and is then the faster way.
LARGE = 20_000
# Chroma Cloud returns no more.
_PAGE = 300
_MIN_ROWS = 150
_MAX_TERMS = 16
_MAX_KEYS = 50
_TURNS_IN_CONTEXT = 12
_COUNTS_LAST_SECONDS = 600


class Shortlists:
    def __init__(self, database: Database) -> None:
        self._database, self._collection = database, database.collection
        self._counts: dict[str, int] = {}
        self._counted_at = time.monotonic()

    def _is_large(self, owner: str) -> bool:
        if not self._database.codec.is_indexed or owner in self._database.cache:
            return False
        self._database.refuse_if_forked()
        return self._estimate({OWNER: owner}, LARGE) > LARGE

    def lookup(self, owner: str, by: By, keys: Collection[str]) -> list[Entry] | None:
        if len(keys) > _PAGE or not self._is_large(owner):
            return None
        found = self._holding(owner, [search_key(owner, by, key) for key in keys])
        return OwnerIndex(found).lookup(by, keys)

    def matching(self, owner: str, filter: Filter) -> Candidates | None:
        """All that passes a filter which names ids or labels."""
        if not self._is_large(owner):
            return None
        if filter.ids is not None:
            found = self._get(f"{owner}.{id}" for id in filter.ids if id.isprintable())
        elif labels := _labels(owner, filter):
            found = self._holding(owner, labels)
        else:
            return None
        return OwnerIndex(found).matching(filter)

    def candidates(self, owner: str, query: Query, filter: Filter, limit: int) -> Candidates | None:
        if not self._is_large(owner):
            return None
        labels, count = _labels(owner, filter), min(max(3 * limit, _MIN_ROWS), _PAGE)
        if filter.ids is not None or (labels and self._are_few(labels)):
            return self.matching(owner, filter)
        if filter.where or limit > _PAGE or len(query.passages) > _MAX_KEYS or len(labels) > 4:
            return None
        counts, holders = self._count_terms(owner, query.terms[:_MAX_TERMS])
        counts = WordCounts(counts.size, dict.fromkeys(query.terms, _PAGE) | {**counts.holders})
        rarities = rarity(counts)
        directions = unit(query.directions(rarities))
        shared: Counter[str] = Counter()
        for term, holding in holders.items():
            shared.update(dict.fromkeys(holding, round(1000 * rarities[term])))
        ids = {id for id, _ in shared.most_common(count)}
        each = count if query.terms else min(limit + len(query.passages), _PAGE)
        for where in _regions(owner, query, filter, labels):
            ids |= self._collection.nearest_ids(directions, where, each)
        index = OwnerIndex(sorted(self._get(ids), key=lambda entry: entry.record.updated_at))
        if query.terms and (best := index.matching(filter)).mask.any():
            slots = highest(best.cosines(directions[0]) * best.mask, _TURNS_IN_CONTEXT)
            index.put(self._around(owner, [index.entries[slot] for slot in slots]))
        passing = index.matching(filter).mask
        # What the server could not test has left too few.
        if passing.sum() < min(limit, len(index)):
            return None
        return Candidates(index, passing, counts)

    def _count_terms(
        self, owner: str, terms: Sequence[str]
    ) -> tuple[WordCounts, dict[str, list[str]]]:
        """How many rows hold each term, and for the rare ones, which."""
        counts, holders = {}, {}
        for term in terms:
            where = _any_of([search_key(owner, "term", term)])
            found = self._collection.page_of_ids(where, _PAGE)
            if len(found) < _PAGE:
                holders[term] = [id for id in found if owner_key_of(id) == owner]
            counts[term] = len(found) if term in holders else self._estimate(where, _PAGE)
        size = self._estimate({OWNER: owner}, LARGE)
        return WordCounts(size, {term: min(n, size) for term, n in counts.items()}), holders

    def _estimate(self, where: Any, at_least: int) -> int:
        """A count within a factor of 1.5, or `at_least`: Chroma counts only whole collections."""
        if time.monotonic() - self._counted_at > _COUNTS_LAST_SECONDS:
            self._counts, self._counted_at = {}, time.monotonic()
        if (count := self._counts.get(str(where))) is None:
            count = bound = at_least
            while self._collection.page_of_ids(where, 1, bound):
                count, bound = bound * 3 // 2 + 1, bound * 2 + 1
            self._counts[str(where)] = count
        return count

    def _are_few(self, keys: Sequence[str]) -> bool:
        return not any(self._collection.page_of_ids(_any_of([key]), 1, _PAGE) for key in keys)

    def _around(self, owner: str, entries: Iterable[Entry]) -> list[Entry]:
        turns = [entry.turn for entry in entries if entry.turn]
        places = {f"{name} {position + step}" for name, position in turns for step in NEIGHBOURS}
        return self._holding(owner, [search_key(owner, "turn", place) for place in places])

    def _holding(self, owner: str, keys: Sequence[str]) -> list[Entry]:
        self._database.get()
        size = min(self._collection.filter_size, _MAX_KEYS)
        found = (self._collection.matching(_any_of(batch)) for batch in batches(keys, size))
        # Keys are short, so another owner's row may have one by chance.
        rows = (row for rows in found for row in rows if owner_key_of(row[0]) == owner)
        return self._database.cache.decode(rows, self._database.codec)

    def _get(self, row_ids: Iterable[str]) -> list[Entry]:
        rows = self._database.get(list(row_ids))
        return self._database.cache.decode(rows.items(), self._database.codec)


def _labels(owner: str, filter: Filter) -> list[str]:
    """Keys of which whatever passes the filter has one. Empty if there are no such."""
    flags = {"pinned": filter.pinned, "due": filter.due_before, "revised": filter.revised}
    choices = {
        "flag": [name for name, is_needed in flags.items() if is_needed][:1],
        "subject": [filter.subject] if filter.subject else [],
        "tag": sorted(filter.tags)[:1],
        "type": filter.types,
    }
    keys = ([search_key(owner, kind, one) for one in labels] for kind, labels in choices.items())
    return next((some for some in keys if some), [])


def _regions(owner: str, query: Query, filter: Filter, labels: Sequence[str]) -> Iterable[Any]:
    """Conditions on rows, under each of which the nearest are wanted."""
    tests: list[Any] = [{OWNER: owner}, *([_any_of(labels)] if labels else [])]
    if filter.turns is not None:
        tests.append(_any_of([search_key(owner, "flag", "turn" if filter.turns else "fact")]))
    for operator, bound in (("$gte", filter.since), ("$lte", filter.until)):
        if bound:
            tests.append({"created": {operator: microseconds(bound)}})
    yield {"$and": tests} if len(tests) > 1 else tests[0]
    if period := period_told(query):
        start, end = microseconds(period.start), microseconds(period.end)
        yield {"$and": [*tests, {"created": {"$gte": start}}, {"created": {"$lt": end}}]}
    if query.coming:
        yield {"$and": [*tests, _any_of([search_key(owner, "flag", "due")])]}


def _any_of(keys: Sequence[str]) -> Any:
    tests = [{"keys": {"$contains": key}} for key in keys]
    return {"$or": tests} if len(tests) > 1 else tests[0]
