"""Writes JSON Lines."""

import json
from collections.abc import Iterator

from langmem_tools.engine import MemoryEngine
from langmem_tools.printable import printable


def export_lines(engine: MemoryEngine) -> Iterator[str]:
    """The JSON Lines export, a memory at a time. Each line ends with a line feed."""
    for record in reversed(engine.list_memories(limit=None)):
        history = [old.model_dump(mode="json") for old in engine.history(record.id)]
        row = {**record.model_dump(mode="json"), "history": history}
        yield printable(json.dumps(row, ensure_ascii=False)) + "\n"
