"""Answers LangGraph's searches and listings of namespaces."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from langgraph.store.base import ListNamespacesOp, MatchCondition

from langmem_tools.domain.validation import check_count
from langmem_tools.errors import InvalidInputError
from langmem_tools.langchain.store.catalogue import Namespace
from langmem_tools.langchain.store.items import Contents, Items, Stored, address_of
from langmem_tools.langchain.store.values import Test
from langmem_tools.models import Weights
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.search import rank
from langmem_tools.ranking.table import Mask, MemoryTable


class Search(NamedTuple):
    """A checked search."""

    prefix: Namespace
    test: Test | None
    query: Query | None
    page: slice


class Hit(NamedTuple):
    item: Stored
    score: float | None = None


def check_page(offset: object, limit: object) -> slice:
    start = check_count("offset", offset, 0)
    return slice(start, start + check_count("limit", limit, 0))


def search(items: Items, search: Search, weights: Weights) -> list[Hit]:
    """The best matches and then the unindexed items; with no query, all in the order of arrival."""
    namespaces = items.catalogue.namespaces(search.prefix)
    wanted = search.page.stop
    hits: list[Hit] = []
    if search.query is not None and wanted:
        hits = _ranked(items, items.shelves(namespaces), search, search.query, weights)
    for namespace in namespaces:
        if len(hits) >= wanted:
            break
        hits += map(Hit, _in_order(items, namespace, search))
    return hits[search.page]


def list_namespaces(items: Items, op: ListNamespacesOp) -> list[Namespace]:
    conditions = op.match_conditions or ()
    if any(condition.match_type not in ("prefix", "suffix") for condition in conditions):
        raise InvalidInputError('A match condition\'s type is "prefix" or "suffix".')
    depth = None if op.max_depth is None else check_count("max_depth", op.max_depth, 0)
    page = check_page(op.offset, op.limit)
    prefix = next((path for kind, path in conditions if kind == "prefix"), ())
    literal = tuple(itertools.takewhile(lambda label: label != "*", prefix))
    found = {
        namespace[:depth]
        for namespace in items.catalogue.namespaces(literal)
        if all(_matches(namespace, condition) for condition in conditions)
    }
    return sorted(found)[page]


def _ranked(
    items: Items, shelves: Sequence[MemoryTable], search: Search, query: Query, weights: Weights
) -> list[Hit]:
    selections = [Candidates(shelf, _searchable(items, shelf, search.test)) for shelf in shelves]
    ranked = partial(
        rank,
        query,
        selections,
        weights=weights,
        now=items.now,
        # LangGraph's stores have no threshold: they fill the limit.
        min_similarity=0.0,
        min_confidence=0.0,
    )
    total = sum(len(shelf) for shelf in shelves)
    wanted = min(search.page.stop, total)
    matches = ranked(limit=wanted + 1)
    if len(matches) > wanted and matches[-1].confidence == matches[-2].confidence:
        # The cut falls among equals. Pages fit together only if all of those are put in order.
        matches = ranked(limit=total)
    matches.sort(key=lambda match: (-match.confidence, address_of(match.entry.record)))
    found = (
        (items.find(address_of(match.entry.record)), match.confidence) for match in matches[:wanted]
    )
    return [Hit(item, score) for item, score in found if item]


def _searchable(items: Items, shelf: MemoryTable, test: Test | None) -> Mask:
    contents = shelf.index(Contents)
    mask = shelf.live(items.now)
    mask[contents.unindexed] = False
    if test:
        slots = np.flatnonzero(mask).tolist()
        mask[slots] = [test(contents.items[slot].value) for slot in slots]
    return mask


def _in_order(items: Items, namespace: Namespace, search: Search) -> list[Stored]:
    """The items of a namespace that pass the filter and that the query, if any, cannot score."""
    (shelf,) = items.shelves([namespace])
    contents, live = shelf.index(Contents), shelf.live(items.now)
    slots = range(len(live)) if search.query is None else contents.unindexed
    found = (contents.items[slot] for slot in slots if live[slot])
    passing = (item for item in found if search.test is None or search.test(item.value))
    # Two clients of a server can give out one position; the key then decides for both.
    return sorted(passing, key=lambda item: (item.position, item.address.key))


def _matches(namespace: Namespace, condition: MatchCondition) -> bool:
    path = condition.path
    start = 0 if condition.match_type == "prefix" else len(namespace) - len(path)
    return len(namespace) >= len(path) and all(
        wanted in ("*", label) for wanted, label in zip(path, namespace[start:], strict=False)
    )
