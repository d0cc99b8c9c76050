"""A person's data as one JSON document, for a request to see it."""

import io
import json
import os
from collections.abc import Iterable
from typing import IO, Any

from pydantic_core import to_jsonable_python

from langmem_tools.domain.printable import printable
from langmem_tools.engine import MemoryEngine, check_engine
from langmem_tools.transfer import files


def export_user(
    engine: MemoryEngine,
    file: str | os.PathLike[str] | IO[Any],
    *,
    aliases: Iterable[str] | None = None,
) -> int:
    """Write all that is by or about the engine's user, and return how many memories and items.

    Args:
        file: A path, or an open file or buffer for text or for bytes.
        aliases: Subjects other than the user's id that mean the user, such as their full name.
    """
    memories, items, labels = check_engine(engine).archive.user_snapshot(aliases)
    document = {
        "tenant_id": engine.identity.tenant,
        "user_id": engine.identity.user,
        "exported_at": engine.now(),
        "memories": [memory.to_json() for memory in memories],
        "items": [item.to_json() for item in items],
        "labels": labels,
    }
    text = printable(json.dumps(to_jsonable_python(document), ensure_ascii=False, indent=1)) + "\n"
    if not hasattr(file, "write"):
        with files.explained("write", path := files.check_path(file)):
            files.write(path, [text])
    elif isinstance(file, io.RawIOBase | io.BufferedIOBase) or "b" in getattr(file, "mode", ""):
        file.write(text.encode())
    else:
        file.write(text)
    return len(memories) + len(items)
