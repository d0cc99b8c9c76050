"""Letta's agent files (.af): a memory for each of their memory blocks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langmem_tools.transfer.fields import dig
from langmem_tools.transfer.files import Place
from langmem_tools.transfer.rows import RawRow


def unwrapped(text: str) -> str:
    """Some of Letta's own files hold the whole document as one JSON string."""
    with suppress(ValueError):
        if text.lstrip().startswith('"'):
            return str(json.loads(text))
    return text


def is_agent_file(row: dict[str, Any]) -> bool:
    return ("core_memory" in row or {"agents", "blocks"} <= row.keys()) and "content" not in row


def read_blocks(row: dict[str, Any], place: Place) -> Iterator[RawRow]:
    # An older file is one agent, with its blocks inside. A newer one lists agents and blocks.
    users = {
        str(id): dig(agent, "name")
        for agent in reversed(_listed(row.get("agents")))
        for id in _listed(dig(agent, "block_ids"))
    }
    for block in _listed(row.get("blocks") or row.get("core_memory")):
        text, label = dig(block, "value"), str(dig(block, "label") or "block")
        if isinstance(text, str) and text.strip():
            agent = users.get(str(dig(block, "id"))) or row.get("name")
            source = f"Letta, agent {agent}" if agent else "Letta"
            fields = {
                "content": text.strip(),
                "description": label,
                "source": source,
                "created_at": dig(block, "created_at") or row.get("created_at"),
            }
            # The label is no topic, or one agent's `human` block would replace another's.
            where = replace(place, part=f"block {label}")
            yield RawRow(where, fields, origin=f"{source}, block {label}", is_note=True)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
