"""The edges of a Graphiti or Zep graph: facts, each with the time for which it held."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import plain_key, read_date
from langmem_tools.transfer.files import Place
from langmem_tools.transfer.rows import RawRow

# What is read below, or only means something inside the graph. Other keys go into the metadata.
_EDGE_KEYS = {
    *("uuid", "fact", "content", "name", "attributes", "groupid", "episodes", "referencetime"),
    *("createdat", "validat", "invalidat", "expiredat", "sourcenodeuuid", "targetnodeuuid"),
}


def is_edge(row: dict[str, Any]) -> bool:
    """Also an edge whose `fact` someone has renamed to `content`."""
    keys = set(map(plain_key, row))
    if "content" in keys:
        return "sourcenodeuuid" in keys or {"uuid", "invalidat"} <= keys
    return "fact" in keys and "memory" not in keys


def read_edge(row: dict[str, Any], place: Place) -> Iterator[RawRow]:
    edge = {plain_key(key): value for key, value in row.items()}
    # An edge that was dropped with no date in the world has only the time when it was dropped.
    start, end = edge.get("validat"), edge.get("invalidat") or edge.get("expiredat")
    # Graphiti's model reads the two dates apart, and may put the end before the start.
    with suppress(InvalidInputError):
        if read_date("invalid_at", end) < read_date("valid_at", start):
            start = end
    attributes = edge.get("attributes")
    metadata = {
        "relation": edge.get("name"),
        **(attributes if isinstance(attributes, dict) else {}),
    }
    metadata |= {key: value for key, value in row.items() if plain_key(key) not in _EDGE_KEYS}
    fields = {
        "id": edge.get("uuid"),
        "content": edge.get("fact") or edge.get("content"),
        "source": "Graphiti",
        "metadata": {k: v for k, v in metadata.items() if v is not None and "embedding" not in k},
        "created_at": edge.get("createdat"),
        "valid_from": start,
        "valid_until": end,
        # A group is a graph of its own, usually one user's.
        "user_id": edge.get("groupid"),
    }
    yield RawRow(place, fields, is_note=True)
