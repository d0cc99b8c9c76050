"""The knowledge graph of the MCP reference memory server."""

from collections.abc import Iterator
from typing import Any

from langmem_tools.transfer.fields import plain_key, rename
from langmem_tools.transfer.files import Place, Report
from langmem_tools.transfer.rows import RawRow

_RELATION = {"from", "to", "relationtype"}
_WHOLE = {"entities", "relations"}


def is_graph(row: dict[str, Any]) -> bool:
    keys = set(map(plain_key, row))
    is_shaped = "observations" in keys or keys >= _RELATION or keys == _WHOLE
    return is_shaped and not keys & {"content", "memory"}


def read_graph(row: dict[str, Any], place: Place, report: Report) -> Iterator[RawRow]:
    """A line of `memory.jsonl`, or the whole result of the server's `read_graph` tool."""
    is_whole = set(map(plain_key, row)) == _WHOLE
    for item in [item for part in row.values() for item in _listed(part)] if is_whole else [row]:
        with report.skipping():
            yield from _memories(item, place, report)


def _memories(item: object, place: Place, report: Report) -> Iterator[RawRow]:
    parts = {plain_key(key): part for key, part in item.items()} if isinstance(item, dict) else {}
    if parts.get("name") and "observations" in parts:
        subject, texts = parts["name"], _listed(parts["observations"])
    elif all(isinstance(parts.get(key), str) for key in _RELATION):
        subject = parts["from"]
        texts = [f"{subject} {parts['relationtype'].replace('_', ' ')} {parts['to']}"]
    else:
        raise place.error("expected a named entity, or a relation between two names.")
    if not texts:
        report.skipped.append(f"{place}: this entity has no observations.")
    # Forks of the server add times.
    fields = rename((key, parts.get(key)) for key in ("createdat", "updatedat"))
    if "entitytype" in parts:
        fields["metadata"] = {"entity_type": parts["entitytype"]}
    for text in texts:
        yield RawRow(place, fields | {"content": text, "subject": subject}, is_note=True)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
