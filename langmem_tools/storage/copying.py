"""Makes one store hold what another holds, through the `Store` protocol alone.

A copy keeps no record of its progress. It compares the two stores and writes the difference, which
is how it resumes, and how it catches up with a source that is in use.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from langmem_tools.domain.entry import CATALOGUE_SCOPE, ITEMS_SCOPE, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.progress import progress
from langmem_tools.storage import token_files
from langmem_tools.storage.changes import Append, Changes, Expected
from langmem_tools.storage.cipher import Key
from langmem_tools.storage.locations import Location, is_postgres, open_store
from langmem_tools.storage.payload import Payload, pack_embedding
from langmem_tools.storage.protocol import Store, StoreOptions
from langmem_tools.storage.routing import ROUTES_LEDGER, UNFINISHED_LEDGER

_BATCH = 500
_PASSES = 3
# A ledger is written in pieces that the smallest row of any store can take.
_VALUES_AT_ONCE = 99


@dataclass(frozen=True)
class CopyReport:
    """What the target holds, all of it read back and compared."""

    memories: int
    versions: int
    # LangGraph's key-value items.
    items: int
    # False if the source was still changing during the last pass over it.
    is_current: bool


class _Held(NamedTuple):
    entry: Entry
    versions: list[Version]

    def fingerprint(self) -> bytes:
        entry, record = self.entry, self.entry.record
        used = record.last_accessed_at and record.last_accessed_at.timestamp()
        parts = (
            Payload.of(replace(entry, revision="")).to_json(),
            (record.access_count, used, pack_embedding(entry.embedding)),
            sorted((old.id, Payload.of_version(old).to_json()) for old in self.versions),
        )
        return hashlib.sha256(repr(parts).encode()).digest()


def copy_store(
    source: Store, origin: Location, location: Location, key: Key | None, timeout: float | None
) -> CopyReport:
    """Copy `source`, which is open at `origin`, to a location that is sealed with `key`."""
    manifest = source.manifest.for_copy(source.cipher, key)
    options = StoreOptions(key, timeout=timeout, defer_scrub=True)
    with closing(open_store(location, replace(options, manifest=manifest))) as target:
        if target.manifest.salt == source.manifest.salt:
            raise ConfigurationError("The target is the source itself. Name another location.")
        if target.digest() != source.digest() or target.manifest.probe != manifest.probe:
            if target.owners() or target.ledger_keys() or token_files.read(_token_folder(location)):
                raise _not_a_copy()
            target.replace_manifest(manifest)
    with closing(open_store(location, options)) as target:
        run = _Run(source, target)
        run.refuse_other_work()
        if not (target.owners() or target.ledger(UNFINISHED_LEDGER)):
            target.apply(Changes(appends=[Append(UNFINISHED_LEDGER, 0, [True])]), Expected())
        is_current = any(
            not run.synchronise(_ledgers_for(source, origin, location)) for _ in range(_PASSES)
        )
        target.scrub()
    if source.manifest.probe != manifest.probe:
        raise StoreError("The source was re-embedded meanwhile. Copy it again, to a new location.")
    # Opened again, so that what is checked comes from the database and not from a cache.
    with closing(open_store(location, options)) as target:
        report = run.verify(target, is_current=is_current)
        target.apply(Changes(erased_ledgers=[UNFINISHED_LEDGER]), Expected())
        return report


class _Run:
    def __init__(self, source: Store, target: Store) -> None:
        self._source, self._target = source, target
        # It opens the revision of all that is copied, and so tells that from any other write.
        self._mark = source.digest("copy", source.manifest.salt, target.manifest.salt)[:12]
        # What the source held when it was last read.
        self._owners: dict[Owner, bytes] = {}
        self._ledgers: dict[str, bytes] = {}
        self._changes = Changes()
        self._has_written = False

    def refuse_other_work(self) -> None:
        if self._target.ledger(ROUTES_LEDGER):
            raise _not_a_copy()
        for owner in self._target.owners():
            entries = self._target.select([owner], Filter())
            if not all(entry.revision.startswith(self._mark) for entry in entries):
                raise _not_a_copy()

    def synchronise(self, ledgers: dict[str, list[Any]]) -> bool:
        """Make one pass over the source. Returns whether the target had to change.

        The ledgers are read before it: one that ran ahead of its turns would keep them out.
        """
        self._has_written = False
        owners = sorted({*self._source.owners(), *self._target.owners()})
        total = sum(self._source.count([owner], Filter()) for owner in owners)
        with progress("Catching up" if self._owners else "Copying", total, "rows") as advance:
            self._owners = {owner: self._copy_owner(owner, advance) for owner in owners}
        self._changes.erased_ledgers += _ledger_keys(self._target) - ledgers.keys()
        for key, values in ledgers.items():
            known = self._target.ledger(key)
            if known != values[: len(known)]:
                self._changes.erased_ledgers.append(key)
                known = []
                self._flush()
            for at in range(len(known), len(values), _VALUES_AT_ONCE):
                self._changes.appends.append(Append(key, at, values[at : at + _VALUES_AT_ONCE]))
            self._flush(_BATCH)
        self._flush()
        self._ledgers = {key: _hash(values) for key, values in ledgers.items()}
        return self._has_written

    def verify(self, target: Store, *, is_current: bool) -> CopyReport:
        memories = versions = items = 0
        is_same = self._owners.keys() >= set(target.owners())
        with progress("Verifying", len(self._owners), "owners") as advance:
            for owner, expected in self._owners.items():
                held = list(_read(target, owner))
                is_same &= _hash(sorted(one.fingerprint() for one in held)) == expected
                versions += sum(len(one.versions) for one in held)
                if owner.scope == ITEMS_SCOPE:
                    items += len(held)
                elif owner.scope != CATALOGUE_SCOPE:
                    memories += len(held)
                advance(1)
        ledgers = {key: _hash(target.ledger(key)) for key in _ledger_keys(target)}
        if not is_same or ledgers != self._ledgers:
            raise StoreError(
                "The target does not hold what was copied to it, so do not rely on it yet. "
                "Stop whatever else uses the target, and run the copy again."
            )
        return CopyReport(memories, versions, items, is_current)

    def _copy_owner(self, owner: Owner, advance: Callable[[int], object]) -> bytes:
        there = {held.entry.address: held for held in _read(self._target, owner)}
        fingerprints = []
        for held in _read(self._source, owner):
            entry, old = held.entry, there.pop(held.entry.address, None)
            fingerprints.append(held.fingerprint())
            if old is None or old.fingerprint() != fingerprints[-1]:
                revision = self._mark + fingerprints[-1][:4].hex()
                self._changes.puts[entry.address] = replace(entry, revision=revision)
                kept, wanted = old.versions if old else [], {one.id for one in held.versions}
                self._changes.versions += [one for one in held.versions if one not in kept]
                self._changes.erased_versions += [one for one in kept if one.id not in wanted]
                self._changes.scrub_overwritten |= old is not None
                self._flush(_BATCH)
            advance(1)
        self._changes.erased.update(there)
        return _hash(sorted(fingerprints))

    def _flush(self, at_least: int = 0) -> None:
        if self._changes and len(self._changes.puts) + len(self._changes.appends) >= at_least:
            self._target.apply(self._changes, Expected())
            self._changes, self._has_written = Changes(), True


def _ledgers_for(source: Store, origin: Location, location: Location) -> dict[str, list[Any]]:
    """The ledgers that the target should hold. Tokens that it keeps as files are written here."""
    ledgers = {key: values for key in _ledger_keys(source) if (values := source.ledger(key))}
    tokens = token_files.read(_token_folder(origin))
    if (folder := _token_folder(location)) is None:
        return ledgers | tokens
    if is_postgres(origin):
        keys = [key for key in ledgers if key.startswith(token_files.LEDGER_PREFIX)]
        tokens = {key: ledgers.pop(key) for key in keys}
    token_files.write(folder, tokens)
    return ledgers


def _ledger_keys(store: Store) -> set[str]:
    """Less those that say how this very store is kept."""
    return set(store.ledger_keys()) - {ROUTES_LEDGER, UNFINISHED_LEDGER}


def _token_folder(location: Location) -> Path | None:
    return None if is_postgres(location) else token_files.default_folder(location)


def _read(store: Store, owner: Owner) -> Iterator[_Held]:
    """Oldest first, so that the target orders entries of one time as the source does."""
    entries = store.select([owner], Filter())[::-1]
    for start in range(0, len(entries), _BATCH):
        batch, versions = entries[start : start + _BATCH], defaultdict(list)
        for version in store.history(owner, [entry.record.id for entry in batch]):
            versions[version.record.id].append(version)
        yield from (_Held(entry, versions[entry.record.id]) for entry in batch)


def _hash(values: object) -> bytes:
    return hashlib.sha256(repr(values).encode()).digest()


def _not_a_copy() -> ConfigurationError:
    return ConfigurationError(
        "The target holds memories that were not copied from this source as it is, so nothing was "
        "changed. Name a new or empty location. To merge two stores, export and import."
    )
