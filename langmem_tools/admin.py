"""Work on a whole store, across its tenants."""

from contextlib import closing

from langmem_tools.config import Settings
from langmem_tools.embedding import resolve_embedder
from langmem_tools.storage import Key, Location, RepairReport, Store, StoreOptions, open_store

__all__ = ["RepairReport", "reembed", "repair"]


def reembed(
    location: Location,
    embedder: object = None,
    *,
    encryption_key: Key | None = None,
    timeout: float | None = None,
) -> int:
    """Move a store to another embedder, by default the built-in one. Returns how many memories.

    If it is interrupted, the store still opens with the old embedder or already with the new.
    """
    model = resolve_embedder(embedder)
    with _opened(location, encryption_key, timeout) as store:
        return store.reembed(model)


def repair(
    location: Location,
    embedder: object = None,
    *,
    encryption_key: Key | None = None,
    dry_run: bool = False,
    timeout: float | None = None,
) -> RepairReport:
    """Read every row, embed again what has lost its vectors, and set aside what is unreadable.

    The embedder is needed, and must be the store's, only if there are vectors to make.
    """
    model = resolve_embedder(embedder)
    with _opened(location, encryption_key, timeout) as store:
        return store.repair(model, dry_run=dry_run)


def _opened(location: Location, key: Key | None, timeout: float | None) -> "closing[Store]":
    """A store that exists, whatever its embedder."""
    settings = Settings.of({"location": location, "encryption_key": key, "timeout": timeout})
    options = StoreOptions(settings.encryption_key, timeout=settings.timeout)
    return closing(open_store(settings.location, options))
