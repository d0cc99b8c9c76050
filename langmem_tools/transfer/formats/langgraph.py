"""Items of a LangGraph store, as `Item.dict()`, its HTTP API or its SQL table give them."""

import json
from collections.abc import Iterator
from typing import Any

from langmem_tools.transfer.files import Place
from langmem_tools.transfer.rows import RawRow

# Where langmem and LangGraph's guides keep a value's text.
_TEXT_KEYS = ("content", "text", "memory", "fact", "data")


def is_item(row: dict[str, Any]) -> bool:
    has_namespace = "namespace" in row or "prefix" in row
    return has_namespace and {"key", "value"} <= row.keys() and "content" not in row


def read_item(row: dict[str, Any], place: Place) -> Iterator[RawRow]:
    namespace = row.get("namespace", row.get("prefix"))
    path = ".".join(map(str, namespace)) if isinstance(namespace, list) else str(namespace)
    text, rest = _text_and_rest(row["value"])
    fields = {
        "content": text,
        "source": f"LangGraph, {path}",
        "metadata": rest | {"namespace": path, "key": row["key"]},
        "created_at": row.get("created_at") or row.get("createdAt"),
        "updated_at": row.get("updated_at") or row.get("updatedAt"),
    }
    yield RawRow(place, fields, origin=f"LangGraph, {path}, {row['key']}", is_note=True)


def _text_and_rest(value: object) -> tuple[str, dict[str, Any]]:
    """A value's text and its other fields. With no field for text, it is a line for each field."""
    if not isinstance(value, dict):
        return _spelled(value), {}
    for key in _TEXT_KEYS:
        if value.get(key):
            text, inner = _text_and_rest(value[key])
            return text, {name: part for name, part in value.items() if name != key} | inner
    lines = (f"{name}: {text}" for name, part in value.items() if (text := _spelled(part)))
    return "\n".join(lines), {}


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_spelled, value))
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
