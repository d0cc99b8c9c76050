"""Work on a whole store, across its tenants.

Each function opens the store with the `encryption_key`, `scope_stores` and `timeout` that an
engine on it would take.
"""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from langmem_tools.config import EnvironmentKey, Settings
from langmem_tools.domain.entry import CATALOGUE_SCOPE
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import Id, Identity
from langmem_tools.embedding import resolve_embedder
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import PRIVATE_SCOPES
from langmem_tools.storage import (
    Key,
    Location,
    RepairReport,
    Store,
    StoreOptions,
    check_reaches_all,
    open_stores,
)
from langmem_tools.storage.codec import check_key
from langmem_tools.storage.copying import CopyReport, copy_store
from langmem_tools.storage.locations import IN_MEMORY

__all__ = ["CopyReport", "RepairReport", "copy", "reembed", "repair", "tenants", "users"]

ScopeStores = Mapping[str, str] | None


class _SameKey:
    """The default of `target_key`, since None means a copy without a key."""

    def __repr__(self) -> str:
        return "<the source's>"


_SAME_KEY: Any = _SameKey()


def copy(
    source: Location,
    target: Location,
    *,
    encryption_key: Key | None = None,
    target_key: Key | None = _SAME_KEY,
    scope_stores: ScopeStores = None,
    timeout: float | None = None,
) -> CopyReport:
    """Make `target` hold all that `source` holds, and verify it. The source may be in use.

    Run it again to resume, or to bring an earlier copy up to date. The target is sealed with
    `encryption_key` or the environment's, unless `target_key` is another key or None.
    """
    if target in (None, IN_MEMORY):
        raise ConfigurationError("The target of a copy must be a folder or a server.")
    settings = _settings(source, encryption_key, scope_stores, timeout)
    with _opened(settings) as store:
        check_reaches_all(store)
        if target_key is _SAME_KEY:
            target_key = settings.encryption_key
        if isinstance(target_key, EnvironmentKey):
            # As a plain string, so that a target without a key is refused and not written to.
            target_key = str(target_key)
        check_key(target_key)
        return copy_store(store, settings.location, target, target_key, timeout)


def tenants(
    location: Location,
    *,
    encryption_key: Key | None = None,
    scope_stores: ScopeStores = None,
    timeout: float | None = None,
) -> list[str]:
    """The ids of the tenants that have anything in the store, sorted."""
    with _opened(_settings(location, encryption_key, scope_stores, timeout)) as store:
        check_reaches_all(store)
        return sorted({owner.tenant for owner in store.owners()})


def users(
    location: Location,
    tenant_id: Id | None = None,
    *,
    encryption_key: Key | None = None,
    scope_stores: ScopeStores = None,
    timeout: float | None = None,
) -> list[str]:
    """The ids of a tenant's users whose text is in the store, in any scope or history, sorted."""
    tenant, found = Identity().filled({"tenant_id": tenant_id}).tenant, set[str]()
    with _opened(_settings(location, encryption_key, scope_stores, timeout)) as store:
        check_reaches_all(store)
        for owner in store.owners(tenant):
            if owner.scope in PRIVATE_SCOPES:
                found.add(owner.ids[0])
            elif owner.scope != CATALOGUE_SCOPE:
                entries = store.select([owner], Filter())
                versions = store.history(owner, [e.record.id for e in entries if e.version])
                for record in [e.record for e in entries] + [old.record for old in versions]:
                    found.update([record.created_by, *record.labelled_by.values()])
    # Items may belong to nobody.
    return sorted(found - {""})


def reembed(
    location: Location,
    embedder: object = None,
    *,
    encryption_key: Key | None = None,
    scope_stores: ScopeStores = None,
    timeout: float | None = None,
) -> int:
    """Move a store to another embedder, by default the built-in one. Returns how many memories.

    If it is interrupted, the store still opens with the old embedder or already with the new.
    """
    model = resolve_embedder(embedder)
    with _opened(_settings(location, encryption_key, scope_stores, timeout)) as store:
        return store.reembed(model) - _catalogue_size(store)


def repair(
    location: Location,
    embedder: object = None,
    *,
    encryption_key: Key | None = None,
    scope_stores: ScopeStores = None,
    dry_run: bool = False,
    timeout: float | None = None,
) -> RepairReport:
    """Read every row, embed again what has lost its vectors, and set aside what is unreadable.

    The embedder is needed, and must be the store's, only if there are vectors to make.
    """
    with _opened(_settings(location, encryption_key, scope_stores, timeout)) as store:
        report = store.repair(resolve_embedder(embedder, store.info().embedder), dry_run=dry_run)
        # After a dry run, the catalogue may still be too damaged to count.
        with suppress(StoreError):
            return replace(report, memories=report.memories - _catalogue_size(store))
        return report


def _catalogue_size(store: Store) -> int:
    """How many entries are no memories, but name a namespace of LangGraph items."""
    return store.count([o for o in store.owners() if o.scope == CATALOGUE_SCOPE], Filter())


def _settings(
    location: Location, key: Key | None, scope_stores: ScopeStores, timeout: float | None
) -> Settings:
    given = {"location": location, "encryption_key": key, "timeout": timeout}
    return Settings.of(given | {"scope_stores": scope_stores})


def _opened(settings: Settings) -> "closing[Store]":
    """A store that exists, whatever its embedder."""
    options = StoreOptions(settings.encryption_key, timeout=settings.timeout)
    now = partial(datetime.now, UTC)
    return closing(open_stores(settings.location, settings.scope_stores, options, now))
