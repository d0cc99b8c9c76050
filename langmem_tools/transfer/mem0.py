"""Translates the results of mem0's `get_all`, from its library or its hosted platform."""

from typing import Any

from langmem_tools.transfer.fields import plain

_RENAMED = {
    "memory": "content",
    "categories": "tags",
    "actorid": "subject",
    "expirationdate": "expires_at",
    "immutable": "pinned",
}
# mem0 narrows one user's memories by these, where our ids of the same names widen to other users.
_PROVENANCE = {"agentid": "agent", "appid": "app", "runid": "run", "role": "role"}
_DERIVED = ("hash", "score", "structuredattributes")


def is_mem0(row: dict[str, Any]) -> bool:
    keys = set(map(plain, row))
    return "memory" in keys and "content" not in keys


def translate(row: dict[str, Any]) -> list[tuple[str, Any]]:
    pairs, notes = [], []
    for key, value in row.items():
        name = plain(key)
        if value is None or name in _DERIVED:
            continue
        if name in _PROVENANCE:
            notes.append(f"{_PROVENANCE[name]} {value}")
        else:
            pairs.append((_RENAMED.get(name, key), value))
    if "source" not in map(plain, row):
        pairs.append(("source", ", ".join(["mem0", *sorted(notes)])))
    return pairs
