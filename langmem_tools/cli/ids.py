"""Ids as people type them: whole, or by their first characters."""

from contextlib import suppress
from typing import TYPE_CHECKING

from langmem_tools.errors import InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from langmem_tools.engine import MemoryEngine

_MAX_NAMED = 5


def full_id(engine: "MemoryEngine", typed: str) -> str:
    """The one id that begins so. If there is none, what was typed, for the engine to refuse."""
    with suppress(NotFoundError):
        return engine.get(typed).id
    ids = {one.id for one in engine.list_memories(limit=None) if typed and one.id.startswith(typed)}
    if len(ids) > 1:
        named = ", ".join(sorted(ids)[:_MAX_NAMED])
        raise InvalidInputError(
            f"{len(ids):,} ids begin that way, such as {named}. Type more of it."
        )
    return ids.pop() if ids else typed
