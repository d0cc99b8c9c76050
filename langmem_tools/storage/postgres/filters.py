"""A `Filter` as SQL over `memories m`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from langmem_tools.domain.filters import Condition, Filter, same_json
from langmem_tools.storage.postgres.rows import hashed, storable

_ORDERINGS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}


class Parameters(dict[str, Any]):
    def add(self, value: object, type: str = "") -> str:
        """The placeholder for a value."""
        name = f"p{len(self)}"
        self[name] = value
        return f"%({name})s::{type}" if type else f"%({name})s"


def where(owners: Sequence[str], filter: Filter, parameters: Parameters) -> str:
    return " AND ".join(_tests(owners, filter, parameters))


def _tests(owners: Sequence[str], filter: Filter, parameters: Parameters) -> Iterator[str]:
    add = parameters.add
    # Only with one owner can the index give the newest without a sort.
    yield f"m.owner = {add(owners[0])}" if len(owners) == 1 else f"m.owner = ANY({add(owners)})"
    tests = {
        "m.created_at >= ?": filter.since,
        "m.created_at <= ?": filter.until,
        "m.valid_from <= ?": filter.valid_by,
        "m.due_at < ?": filter.due_before,
        "(m.expires_at IS NULL OR m.expires_at > ?)": filter.now,
        "(m.ends_at IS NULL OR m.ends_at > ?)": filter.not_ended_by,
        "m.pinned = ?": filter.pinned,
        "m.searchable = ?": filter.indexed,
        "(m.conversation IS NOT NULL) = ?": filter.turns,
        "(m.version > 0) = ?": filter.revised,
        "m.id = ANY(?)": None if filter.ids is None else storable(list(filter.ids)),
    }
    yield from (test.replace("?", add(value)) for test, value in tests.items() if value is not None)
    subjects = [filter.subject] if filter.subject else []
    tags = [("tag", [tag]) for tag in filter.tags]
    for kind, labels in [("type", filter.types), ("subject", subjects), *tags]:
        if labels:
            keys = [key for owner in owners for key in hashed(owner, kind, labels)]
            yield f"m.keys && {add(keys, 'bigint[]')}"
    yield from (_condition(condition, parameters) for condition in filter.where)


def _condition(condition: Condition, parameters: Parameters) -> str:
    add, operand = parameters.add, condition.operand
    value = f"(m.metadata -> {add(storable(condition.key), 'text')})"
    if compare := _ORDERINGS.get(condition.operator):
        if isinstance(operand, str):
            kind, test = "string", f'({value} ->> 0) COLLATE "C" {compare} {add(storable(operand))}'
        elif operand != operand:
            return "false"
        else:
            kind, test = "number", f"{value}::numeric {compare} {add(str(operand), 'numeric')}"
        return f"CASE WHEN jsonb_typeof({value}) = '{kind}' THEN {test} ELSE false END"
    texts = list(_as_json(operand if condition.operator == "$in" else [operand]))
    among = f"coalesce({value} = ANY({add(texts, 'jsonb[]')}), false)"
    return f"NOT {among}" if condition.operator == "$ne" else among


def _as_json(values: Sequence[object]) -> Iterator[str]:
    """Those of the values that JSON can hold. No other can equal a stored one."""
    for value in values:
        with suppress(TypeError, ValueError):
            text = json.dumps(storable(value), allow_nan=False, default=float)
            if same_json(json.loads(text), storable(value)):
                yield text
