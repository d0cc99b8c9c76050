"""Work on a whole store, across its tenants."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from langmem_tools.domain.entry import Embedding
from langmem_tools.embedding import resolve_embedder
from langmem_tools.engine.runtime import check_embedder, embed_records
from langmem_tools.models import MemoryRecord
from langmem_tools.storage import Key, Location, Session, Store, open_store, upkeep
from langmem_tools.storage.upkeep import RepairReport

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
    new = resolve_embedder(embedder)
    signature = new.signature()
    with _whole_store(location, encryption_key, timeout) as (store, session):
        session.owe_scrub(deferred=False)
        moved = upkeep.reembed(store, partial(embed_records, new), signature)
        session.scrub()
    return moved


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
    with _whole_store(location, encryption_key, timeout) as (store, session):

        def embed(records: Sequence[MemoryRecord]) -> list[Embedding]:
            check_embedder(model, store.manifest)
            return embed_records(model, records)

        report = upkeep.repair(store, session, embed, dry_run=dry_run)
        if not dry_run:
            session.scrub()
    return report


@contextmanager
def _whole_store(
    location: Location, key: Key | None, timeout: float | None
) -> Iterator[tuple[Store, Session]]:
    """A store that exists, locked, whatever its embedder."""
    store = open_store(location, key, None, timeout)
    try:
        with store.session(timeout, write=True) as session:
            # Reads the manifest again, now that nobody else can change it.
            session.shelves([])
            yield store, session
    finally:
        store.release(timeout)
