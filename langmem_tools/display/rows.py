"""Any result as rows: each a memory, and what the result says about it.

Results call on this folder to show themselves, so it knows them by their fields alone.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from langmem_tools.models import MemoryRecord

# What a match or a save says beside its memory.
_COLUMNS = ("confidence", "similarity", "recency", "frequency", "score", "status")


class Row(NamedTuple):
    memory: "MemoryRecord"
    cells: dict[str, Any]


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]


def table_of(result: Any) -> Table:
    """Raises `TypeError` for a list into which something else has been put."""
    if hasattr(result, "memories"):
        return table_of(result.memories)
    if hasattr(result, "near_misses"):
        outcomes = {"deleted": result.deleted, "near miss": result.near_misses}
        rows = [
            Row(match.memory, {"outcome": outcome, "score": match.score, "reason": match.reason})
            for outcome, matches in outcomes.items()
            for match in matches
        ]
        return Table(["outcome", "score", "reason"], rows)
    rows = [_row(item) for item in (result if isinstance(result, list) else [result])]
    declared = _columns_of(getattr(result, "_of", None))
    columns = dict.fromkeys([*declared, *(name for row in rows for name in row.cells)])
    return Table(list(columns), rows)


def case_rows(evaluation: Any) -> list[dict[str, Any]]:
    return [
        {
            "message": case.message,
            "passed": case.passed,
            "why": "\n".join(f"{miss.expected}: {miss.reason}" for miss in case.misses),
            "noise": case.noise,
        }
        for case in evaluation.cases
    ]


def _row(item: Any) -> Row:
    memory = getattr(item, "memory", item)
    if not hasattr(memory, "confirmations"):
        raise TypeError(f"A table holds memories, matches or saves, not a {type(item).__name__}.")
    return Row(memory, {name: getattr(item, name) for name in _columns_of(type(item))})


def _columns_of(kind: type | None) -> list[str]:
    return [name for name in _COLUMNS if name in getattr(kind, "model_fields", ())]
