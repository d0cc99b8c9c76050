"""Any result as rows: each a memory, and what the result says about it."""

from typing import Any, NamedTuple

from langmem_tools.models import ContextBlock, ForgetMatch, Forgotten, Match, MemoryRecord, Saved
from langmem_tools.results import Results

# What each kind of result says beside its memory.
_COLUMNS: dict[type, tuple[str, ...]] = {
    MemoryRecord: (),
    Match: ("confidence", "similarity", "recency", "frequency"),
    ForgetMatch: ("score",),
    Saved: ("status",),
}


class Row(NamedTuple):
    memory: MemoryRecord
    cells: dict[str, Any]


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]


def table_of(result: object) -> Table:
    """Raises `TypeError` for a list into which something else has been put."""
    if isinstance(result, ContextBlock):
        return table_of(result.memories)
    if isinstance(result, Forgotten):
        outcomes = {"deleted": result.deleted, "near miss": result.near_misses}
        rows = [
            Row(match.memory, {"outcome": outcome, "score": match.score})
            for outcome, matches in outcomes.items()
            for match in matches
        ]
        return Table(["outcome", "score"], rows)
    rows = [_row(item) for item in (result if isinstance(result, list) else [result])]
    declared = _COLUMNS.get(result._of or MemoryRecord, ()) if isinstance(result, Results) else ()
    columns = dict.fromkeys([*declared, *(name for row in rows for name in row.cells)])
    return Table(list(columns), rows)


def _row(item: object) -> Row:
    if isinstance(item, MemoryRecord):
        return Row(item, {})
    if isinstance(item, Match | ForgetMatch | Saved):
        names = next(names for kind, names in _COLUMNS.items() if isinstance(item, kind))
        return Row(item.memory, {name: getattr(item, name) for name in names})
    raise TypeError(f"A table holds memories, matches or saves, not a {type(item).__name__}.")
