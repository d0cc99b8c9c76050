"""What both frameworks' retrievers share."""

import inspect
from collections.abc import Mapping
from typing import Any

from langmem_tools.domain.messages import as_query
from langmem_tools.engine import MemoryEngine, caller_of, check_engine
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import Match

_OPTIONS = [
    name
    for name in inspect.signature(MemoryEngine.search).parameters
    if name not in ("self", "query", "limit")
]


def check_user(engine: MemoryEngine, adapter: str) -> None:
    if caller_of(check_engine(engine)).identity.user_id is None:
        raise ConfigurationError(
            f"A {adapter} takes its user from its engine, and this one names none. "
            "Pass engine.bind(user_id=...)."
        )


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := sorted(options.keys() - _OPTIONS):
        raise ConfigurationError(
            f"Unknown search option {unknown[0]!r}. Use: {', '.join(_OPTIONS)}."
        )


def retrieve(
    engine: MemoryEngine, query: str, limit: int, options: Mapping[str, Any]
) -> list[Match]:
    check_options(options)
    query = as_query(query)
    return engine.search(query, limit=limit, **options) if query else []


def fields_of(match: Match) -> dict[str, Any]:
    """A match as JSON, less its text."""
    memory = match.memory.model_dump(mode="json", exclude={"content"})
    return memory | match.model_dump(exclude={"memory"})
