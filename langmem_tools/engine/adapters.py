"""The way into an engine for the tools, the agent layer and the server. None of it is public."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from langmem_tools.domain.block import Block
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import check_zone
from langmem_tools.engine import profile, recall
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.engine import MemoryEngine
from langmem_tools.engine.observe import observed
from langmem_tools.engine.search import SearchOptions, narrowed_to_subject
from langmem_tools.engine.transaction import transact
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import Scope


def check_engine(engine: object) -> MemoryEngine:
    if not isinstance(engine, MemoryEngine):
        raise ConfigurationError(f"engine must be a MemoryEngine, not {type(engine).__name__}.")
    return engine


def caller_of(engine: MemoryEngine) -> Caller:
    """Whom an engine acts for."""
    return engine._caller


def restricted(
    engine: MemoryEngine,
    *,
    ids: Mapping[str, object] | None = None,
    writable_scopes: Iterable[str] | None = None,
    spare_pinned: bool = False,
    erasure_stamp: str | None = None,
    about: str | None = None,
    skipped_scopes: Iterable[Scope] = (),
) -> MemoryEngine:
    """A view for acting on someone's behalf. Unlike `bind`, it cannot change who that is.

    `ids` fill the gaps in the engine's identity, and may hold a `timezone`. One that contradicts
    the engine's raises. `Caller` explains the other arguments.
    """
    caller = caller_of(engine).narrowed(writable_scopes)
    ids = dict(ids or {})
    timezone = check_zone(ids.pop("timezone", None))
    return engine._view(
        replace(
            caller,
            identity=caller.identity.filled(ids) if ids else caller.identity,
            timezone=timezone or caller.timezone,
            is_restricted=True,
            spare_pinned=spare_pinned or caller.spare_pinned,
            erasure_stamp=erasure_stamp or caller.erasure_stamp,
            about=about or caller.about,
            skipped_scopes=caller.skipped_scopes | set(skipped_scopes),
        )
    )


@observed("search_memory", verb="context")
def context_block(
    caller: Caller,
    query: str,
    *,
    history: Iterable[Any] | None = None,
    max_tokens: int = 800,
    limit: int = 10,
    min_confidence: float | None = None,
) -> Block:
    """What `context` shows, before it is made into text. It counts as no access."""
    filter = narrowed_to_subject(caller, Filter())
    options = SearchOptions(limit, min_confidence=min_confidence)
    return recall.context(caller, query, filter, options, history, max_tokens)


@observed("search_memory", verb="profile")
def profile_block(caller: Caller, max_tokens: int, query: str | None = None) -> Block:
    """What `profile` shows, before it is made into text."""
    return profile.profile(caller, max_tokens, query)


class Registry:
    """Small JSON values that an adapter keeps in the store, where every instance finds them.

    They belong to no tenant. In an encrypted store the values are encrypted, and the keys are not.
    """

    def __init__(self, caller: Caller, name: str) -> None:
        self._caller = caller
        self._prefix = f"{name}-"

    def get(self, key: str) -> Any:
        values = self._caller.store.ledger(self._prefix + key)
        return values[-1] if values else None

    def keys(self) -> list[str]:
        keys = self._caller.store.ledger_keys(self._prefix)
        return [key.removeprefix(self._prefix) for key in keys]

    def put(self, key: str, value: object) -> None:
        transact(self._caller, lambda transaction: transaction.append(self._prefix + key, [value]))

    def delete(self, key: str) -> None:
        transact(self._caller, lambda transaction: transaction.erase_ledger(self._prefix + key))
