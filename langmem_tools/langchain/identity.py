"""Finds the ids that the running LangChain call carries."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.runtime import get_runtime

from langmem_tools.domain.identity import ID_NAMES, clean_id
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConfigurationError


def call_ids(engine: MemoryEngine) -> dict[str, str]:
    """The ids in `config["configurable"]` and in the runtime context, which must agree."""
    ids: dict[str, str] = {}
    for carrier in (ensure_config().get("configurable"), _runtime_context()):
        for name in ID_NAMES:
            if (value := _read(carrier, name)) is not None:
                id = clean_id(name, value)
                if ids.setdefault(name, id) != id:
                    raise ConfigurationError(
                        f"The call's config and its context give different values of {name}. "
                        "Pass it in one place."
                    )
    if not engine.identity.session_id and (thread := thread_id()):
        ids.setdefault("session_id", thread)
    return ids


def thread_id() -> str | None:
    thread = ensure_config().get("configurable", {}).get("thread_id")
    return None if thread is None else clean_id("thread_id", thread)


def _runtime_context() -> Any:
    try:
        return getattr(get_runtime(), "context", None)
    except RuntimeError:
        # Not inside a runnable.
        return None


def _read(carrier: object, name: str) -> object:
    return carrier.get(name) if isinstance(carrier, Mapping) else getattr(carrier, name, None)
