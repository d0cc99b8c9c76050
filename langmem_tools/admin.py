"""Work on a whole store, across its tenants."""

from contextlib import closing

from langmem_tools.embedding import resolve_embedder
from langmem_tools.storage import Key, Location, RepairReport, StoreOptions, open_store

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
    with closing(open_store(location, StoreOptions(encryption_key, timeout=timeout))) as store:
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
    with closing(open_store(location, StoreOptions(encryption_key, timeout=timeout))) as store:
        return store.repair(model, dry_run=dry_run)
