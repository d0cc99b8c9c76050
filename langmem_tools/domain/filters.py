"""Narrows a shelf to the memories that a call's filters ask for."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.validation import check_scope, check_strings, check_time, fold
from langmem_tools.errors import InvalidInputError
from langmem_tools.ranking.table import Mask, MemoryTable

Test = Callable[[Mapping[str, Any]], bool]

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_ABSENT = object()


class Labels:
    """A shelf's slots by type, subject, topic and tag."""

    def __init__(self) -> None:
        self._slots: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._size = 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, entry in enumerate(entries, self._size):
            for field in ("type", "subject", "topic"):
                if label := getattr(entry.record, field):
                    self._slots[field, fold(label)].append(slot)
            for tag in entry.record.tags:
                self._slots["tag", fold(tag)].append(slot)
        self._size += len(entries)

    def slots(self, field: str, label: str) -> list[int]:
        """The slots with this label, dead ones included."""
        return self._slots.get((field, fold(label)), [])

    def any_of(self, field: str, labels: Iterable[str]) -> Mask:
        mask = np.zeros(self._size, np.bool_)
        for label in labels:
            mask[self.slots(field, label)] = True
        return mask


class Filter:
    """A call's filters, checked. One that is None or empty lets everything through."""

    def __init__(
        self,
        types: object = None,
        scopes: object = None,
        subject: object = None,
        tags: object = None,
        since: object = None,
        until: object = None,
        where: object = None,
    ) -> None:
        if not isinstance(subject, str | None):
            raise InvalidInputError("subject must be a string.")
        self.scopes = [check_scope(scope) for scope in check_strings("scopes", scopes)]
        labels = [
            ("type", check_strings("types", types)),
            ("subject", [subject] if subject else []),
        ]
        labels += [("tag", [tag]) for tag in check_strings("tags", tags)]
        self._labels = [(field, wanted) for field, wanted in labels if wanted]
        self._since = None if since is None else check_time("since", since)
        self._until = None if until is None else check_time("until", until, end_of_day=True)
        self._tests = _parse_where(where)

    def mask(self, shelf: MemoryTable, now: datetime) -> Mask:
        mask = shelf.live(now)
        for field, wanted in self._labels:
            mask &= shelf.index(Labels).any_of(field, wanted)
        if self._since:
            mask &= shelf.column("created") >= self._since.timestamp()
        if self._until:
            mask &= shelf.column("created") <= self._until.timestamp()
        for test in self._tests:
            slots = np.flatnonzero(mask)
            mask[slots] = [test(shelf.entries[slot].record.metadata) for slot in slots.tolist()]
        return mask


def _parse_where(where: object) -> list[Test]:
    if where is None:
        return []
    if not isinstance(where, Mapping):
        raise InvalidInputError('where must be a dict, such as {"priority": {"$gte": 2}}.')
    tests = []
    for key, condition in where.items():
        if not isinstance(key, str) or key in ("$and", "$or", "$not"):
            raise InvalidInputError("The keys of where are metadata keys; all of them must match.")
        has_operators = isinstance(condition, Mapping) and any(
            str(name).startswith("$") for name in condition
        )
        for name, operand in (condition if has_operators else {"$eq": condition}).items():
            tests.append(_test(key, name, operand))
    return tests


def _test(key: str, name: str, operand: Any) -> Test:
    if name in ("$eq", "$ne"):
        return lambda metadata: same_json(metadata.get(key, _ABSENT), operand) == (name == "$eq")
    if name == "$in":
        if not isinstance(operand, list | tuple | set | frozenset):
            raise InvalidInputError("$in takes a list of values.")
        return lambda metadata: any(same_json(metadata.get(key, _ABSENT), one) for one in operand)
    if name not in _ORDERINGS:
        raise InvalidInputError(
            f"Unknown operator {str(name)[:20]!r} in where. Use $eq $ne $gt $gte $lt $lte or $in."
        )
    if (kind := _ordered_kind(operand)) is None:
        raise InvalidInputError(f"{name} takes a number or a string.")
    compare = _ORDERINGS[name]
    return lambda metadata: (
        _ordered_kind(value := metadata.get(key)) is kind and compare(value, operand)
    )


def same_json(left: object, right: object) -> bool:
    """Equality as in JSON, where true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(left[k], right[k]) for k in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same_json, left, right))
    return left == right and isinstance(left, bool) == isinstance(right, bool)


def _ordered_kind(value: object) -> type | None:
    if isinstance(value, str):
        return str
    return float if isinstance(value, int | float) and not isinstance(value, bool) else None
