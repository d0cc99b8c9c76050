"""Reads a large owner through the indexes of a server, so that no process has to load it.

Chroma finds the rows that are near a query or hold its rarer words, and ranking orders those as it
would the whole owner. Where the indexes cannot answer, or the owner is small, a method returns None
and the store loads the owner.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from cachetools import TTLCache

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import unit
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.search import highest, period_told, rarity
from langmem_tools.ranking.table import NEIGHBOURS, Candidates, WordCounts
from langmem_tools.storage.chroma.backend import Backend, batches
from langmem_tools.storage.chroma.cache import ChromaCache
from langmem_tools.storage.chroma.rows import OWNER, microseconds, search_key
from langmem_tools.storage.codec import owner_key_of
from langmem_tools.storage.index import OwnerIndex
from langmem_tools.storage.protocol import By

# Up to this many entries, an owner is loaded: that takes 150 MB, and is then the faster way.
LARGE = 20_000
# Chroma Cloud returns no more rows than this.
_PAGE = 300
# The fewest rows that a search hands to ranking.
_MIN_ROWS = 150
# Limits on what one search asks of the server.
_MAX_TERMS = 16
_MAX_KEYS = 50
_MAX_LABELS = 4
# This many of the closest rows bring their neighbouring turns along.
_ROWS_WITH_NEIGHBOURS = 12


class ServerIndexes:
    """In every method, `owner` is an owner's key."""

    def __init__(self, backend: Backend, cache: ChromaCache) -> None:
        self._backend, self._cache = backend, cache
        # How many rows pass a condition. An estimate takes several requests, and ages slowly.
        self._estimates: TTLCache[str, int] = TTLCache(maxsize=50_000, ttl=600)
        self._estimates_lock = threading.Lock()

    def lookup(self, owner: str, by: By, keys: Collection[str]) -> list[Entry] | None:
        if len(keys) > _PAGE or not self._is_large(owner):
            return None
        found = self._with_any_key(owner, [search_key(owner, by, key) for key in keys])
        return OwnerIndex(found).lookup(by, keys)

    def matching(self, owner: str, filter: Filter) -> Candidates | None:
        """All that passes a filter, if the filter names ids or labels."""
        if not self._is_large(owner):
            return None
        if filter.ids is not None:
            found = self._cache.fetch(f"{owner}.{id}" for id in filter.ids if id.isprintable())
        elif labels := _label_keys(owner, filter):
            found = self._with_any_key(owner, labels)
        else:
            return None
        return OwnerIndex(found).matching(filter)

    def candidates(self, owner: str, query: Query, filter: Filter, limit: int) -> Candidates | None:
        if not self._is_large(owner):
            return None
        labels = _label_keys(owner, filter)
        if filter.ids is not None or (labels and self._have_few_rows(labels)):
            return self.matching(owner, filter)
        is_too_much = limit > _PAGE or len(query.passages) > _MAX_KEYS or len(labels) > _MAX_LABELS
        if filter.where or is_too_much:
            return None

        wanted = min(max(3 * limit, _MIN_ROWS), _PAGE)
        counts, rows_of_rare_terms = self._count_terms(owner, query.terms)
        rarities = rarity(counts)
        ids = _best_by_words(rows_of_rare_terms, rarities, wanted)

        directions = unit(query.directions(rarities))
        nearest = wanted if query.terms else min(limit + len(query.passages), _PAGE)
        for where in _conditions(owner, query, filter, labels):
            ids |= self._backend.nearest_ids(directions, where, nearest)

        index = OwnerIndex(sorted(self._cache.fetch(ids), key=lambda e: e.record.updated_at))
        if query.terms and (found := index.matching(filter)).mask.any():
            slots = highest(found.cosines(directions[0]) * found.mask, _ROWS_WITH_NEIGHBOURS)
            index.put(self._neighbours(owner, [index.entries[slot] for slot in slots]))

        passing = index.matching(filter).mask
        # The server tests only a part of the filter. The rest may have left too few rows.
        if passing.sum() < min(limit, len(index)):
            return None
        return Candidates(index, passing, counts)

    def _is_large(self, owner: str) -> bool:
        if not self._cache.codec.is_indexed or self._cache.holds(owner):
            return False
        return self._estimate({OWNER: owner}, at_least=LARGE) > LARGE

    def _count_terms(
        self, owner: str, terms: Sequence[str]
    ) -> tuple[WordCounts, dict[str, list[str]]]:
        """How many rows hold each term and, for the rare terms, which rows those are."""
        size = self._estimate({OWNER: owner}, at_least=LARGE)
        # Terms past the limit are not looked up, and count as fairly common.
        counts, rows_of_rare_terms = dict.fromkeys(terms, _PAGE), {}
        for term in terms[:_MAX_TERMS]:
            where = _any_of([search_key(owner, "term", term)])
            found = self._backend.page_of_ids(where, _PAGE)
            if len(found) < _PAGE:
                rows_of_rare_terms[term] = [id for id in found if owner_key_of(id) == owner]
                counts[term] = min(len(found), size)
            else:
                counts[term] = min(self._estimate(where, at_least=_PAGE), size)
        return WordCounts(size, counts), rows_of_rare_terms

    def _estimate(self, where: Any, at_least: int) -> int:
        """How many rows pass a condition, within a factor of 1.5.

        Chroma counts only whole collections, so this asks for a row at ever larger offsets.
        """
        with self._estimates_lock:
            count = self._estimates.get(str(where))
        if count is None:
            count = offset = at_least
            while self._backend.page_of_ids(where, 1, offset):
                count, offset = offset * 3 // 2 + 1, offset * 2 + 1
            with self._estimates_lock:
                self._estimates[str(where)] = count
        return count

    def _have_few_rows(self, keys: Sequence[str]) -> bool:
        return not any(self._backend.page_of_ids(_any_of([key]), 1, offset=_PAGE) for key in keys)

    def _neighbours(self, owner: str, entries: Iterable[Entry]) -> list[Entry]:
        turns = [entry.turn for entry in entries if entry.turn]
        places = {f"{name} {position + step}" for name, position in turns for step in NEIGHBOURS}
        return self._with_any_key(owner, [search_key(owner, "turn", place) for place in places])

    def _with_any_key(self, owner: str, keys: Sequence[str]) -> list[Entry]:
        self._cache.refresh_manifest()
        rows = [
            (id, row)
            for batch in batches(keys, min(self._backend.filter_size, _MAX_KEYS))
            for id, row in self._backend.matching(_any_of(batch))
            # Keys are short, so another owner's row may have one by chance.
            if owner_key_of(id) == owner
        ]
        return self._cache.decode(rows)


def _best_by_words(
    rows_of_terms: Mapping[str, list[str]], rarities: Mapping[str, float], count: int
) -> set[str]:
    """The ids of the rows that hold the most of these terms, the rarer counting more."""
    scores: Counter[str] = Counter()
    for term, ids in rows_of_terms.items():
        scores.update(dict.fromkeys(ids, round(1000 * rarities[term])))
    return {id for id, _ in scores.most_common(count)}


def _label_keys(owner: str, filter: Filter) -> list[str]:
    """Search keys such that every row within the filter has one. Empty if there are none."""
    flags = {"pinned": filter.pinned, "due": filter.due_before, "revised": filter.revised}
    # The first kind that the filter names will do. Those that narrow most come first.
    choices = {
        "flag": [name for name, is_needed in flags.items() if is_needed][:1],
        "subject": [filter.subject] if filter.subject else [],
        "tag": sorted(filter.tags)[:1],
        "type": filter.types,
    }
    for kind, labels in choices.items():
        if labels:
            return [search_key(owner, kind, label) for label in labels]
    return []


def _conditions(owner: str, query: Query, filter: Filter, labels: Sequence[str]) -> Iterator[Any]:
    """Where to look for the nearest rows: anywhere, in the query's period, and among plans."""
    tests: list[Any] = [{OWNER: owner}]
    if labels:
        tests.append(_any_of(labels))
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
