"""Filters as data, which each store turns into SQL or a mask."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, Self

from langmem_tools.domain.validation import check_local_time, check_scope, check_strings, fold
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import Scope

MAX_CONDITIONS = 1_000
MAX_OPERAND_VALUES = 1_000_000

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATORS = ("$eq", "$ne", "$in", *ORDERINGS)
_MAX_DEPTH = 64


@dataclass(frozen=True)
class Condition:
    """A test of one key of a memory's metadata. Values compare as in JSON: true is not 1."""

    key: str
    operator: str
    operand: Any
    # For $eq, $ne and $in: the `json_key` of each value that the operand stands for.
    among: frozenset[Hashable] = field(default=frozenset(), repr=False)

    def passes(self, metadata: Mapping[str, Any]) -> bool:
        value = metadata.get(self.key)
        if compare := ORDERINGS.get(self.operator):
            is_comparable = _ordered_kind(value) is _ordered_kind(self.operand)
            return is_comparable and compare(value, self.operand)
        is_among = self.key in metadata and json_key(value) in self.among
        return is_among != (self.operator == "$ne")


@dataclass(frozen=True)
class Filter:
    """What an entry must be to count. A field that is None or empty lets everything through."""

    # Which of a caller's owners are asked. Stores do not read it.
    scopes: tuple[Scope, ...] = ()
    # Labels are folded. An entry needs one of the types, and all of the tags.
    types: frozenset[str] = frozenset()
    subject: str | None = None
    tags: frozenset[str] = frozenset()
    # Bounds on `created_at`, inclusive.
    since: datetime | None = None
    until: datetime | None = None
    where: tuple[Condition, ...] = ()
    # Leaves out what has expired by then.
    now: datetime | None = None
    # Only what had begun to hold by then.
    valid_by: datetime | None = None
    # Only what has not ended by then.
    not_ended_by: datetime | None = None
    # Only what is due before then.
    due_before: datetime | None = None
    # An empty set of ids lets nothing through.
    ids: frozenset[str] | None = None
    pinned: bool | None = None
    # Whether it is a recorded turn, has text to search, and has earlier versions.
    turns: bool | None = None
    indexed: bool | None = None
    revised: bool | None = None

    @classmethod
    def parse(
        cls,
        types: object = None,
        scopes: object = None,
        subject: object = None,
        tags: object = None,
        since: object = None,
        until: object = None,
        where: object = None,
        as_of: object = None,
        *,
        zone: tzinfo = UTC,
    ) -> Self:
        """A call's filters, checked. A bare date is that day in `zone`."""
        if not isinstance(subject, str | None):
            raise InvalidInputError("subject must be a string.")

        def time(name: str, value: object, *, end_of_day: bool) -> datetime | None:
            if value is None:
                return None
            return check_local_time(name, value, zone, end_of_day=end_of_day)

        return cls(
            scopes=tuple(map(check_scope, check_strings("scopes", scopes))),
            types=frozenset(map(fold, check_strings("types", types))),
            subject=fold(subject) if subject else None,
            tags=frozenset(map(fold, check_strings("tags", tags))),
            since=time("since", since, end_of_day=False),
            until=time("until", until, end_of_day=True),
            where=_parse_where(where),
            valid_by=time("as_of", as_of, end_of_day=True),
        )

    def passes_where(self, metadata: Mapping[str, Any]) -> bool:
        return all(condition.passes(metadata) for condition in self.where)


def json_key(value: object, budget: Iterator[int] | None = None, depth: int = 0) -> Hashable:
    """A key that two values share if they are equal in JSON. Each value draws on the `budget`."""
    if budget and (depth > _MAX_DEPTH or next(budget, None) is None):
        raise InvalidInputError(
            f"where holds over {MAX_OPERAND_VALUES:,} values, or is over {_MAX_DEPTH} levels "
            "deep. Pass fewer."
        )
    if isinstance(value, dict):
        return frozenset((key, json_key(part, budget, depth + 1)) for key, part in value.items())
    if isinstance(value, list):
        return (list, *(json_key(part, budget, depth + 1) for part in value))
    if isinstance(value, bool):
        return (bool, value)
    return value if value.__hash__ is not None and not isinstance(value, tuple) else object()


def same_json(left: object, right: object) -> bool:
    return json_key(left) == json_key(right)


def _parse_where(where: object) -> tuple[Condition, ...]:
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise InvalidInputError('where must be a dict, such as {"priority": {"$gte": 2}}.')
    if len(where) > MAX_CONDITIONS:
        raise InvalidInputError(f"where takes {MAX_CONDITIONS:,} keys at most. Pass fewer.")
    budget = iter(range(MAX_OPERAND_VALUES))
    return tuple(
        _condition(key, name, operand, budget)
        for key, test in where.items()
        for name, operand in _operations(key, test).items()
    )


def _operations(key: object, test: object) -> Mapping[Any, Any]:
    if not isinstance(key, str) or key in ("$and", "$or", "$not"):
        raise InvalidInputError("The keys of where are metadata keys; all of them must match.")
    if not isinstance(test, Mapping) or not test:
        return {"$eq": test}
    if all(f"${name}" in _OPERATORS for name in test):
        raise InvalidInputError(
            f"Operators in where begin with $: write {', '.join(f'${name}' for name in test)}. "
            "To match such a dict itself, put it under $eq."
        )
    return test if any(str(name).startswith("$") for name in test) else {"$eq": test}


def _condition(key: str, name: str, operand: Any, budget: Iterator[int]) -> Condition:
    if name not in _OPERATORS:
        raise InvalidInputError(
            f"Unknown operator {str(name)[:20]!r} in where. Use $eq $ne $gt $gte $lt $lte or $in."
        )
    if name in ORDERINGS:
        if _ordered_kind(operand) is None:
            raise InvalidInputError(f"{name} takes a number or a string.")
        return Condition(key, name, operand)
    if name == "$in" and not isinstance(operand, list | tuple | set | frozenset):
        raise InvalidInputError("$in takes a list of values.")
    values = operand if name == "$in" else [operand]
    return Condition(key, name, operand, frozenset(json_key(value, budget) for value in values))


def _ordered_kind(value: object) -> type | None:
    if isinstance(value, str):
        return str
    return float if isinstance(value, int | float) and not isinstance(value, bool) else None
