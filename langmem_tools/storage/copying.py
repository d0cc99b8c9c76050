"""Makes one store hold what another holds, through the `Store` protocol alone.

A copy keeps no record of its progress. It compares the two stores and writes the difference, which
is how it resumes, and how it catches up with a source that is in use.
"""

import hashlib
import json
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
from langmem_tools.storage.codec import Key, Payload, pack_embedding
from langmem_tools.storage.locations import TOKEN_FILES, Location, is_postgres, token_folder
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.protocol import Append, Changes, Expected, Store, StoreOptions
from langmem_tools.storage.routing import ROUTES_LEDGER, UNFINISHED_LEDGER, open_store

Ledgers = dict[str, list[Any]]

_BATCH = 500
_MAX_PASSES = 3
# A ledger is written in pieces that are small enough for a row of any store.
_VALUES_AT_ONCE = 99
# A server token that is kept in a store is the last value of the ledger `token-<hash>`.
_TOKEN_PREFIX = "token-"


@dataclass(frozen=True)
class CopyReport:
    """What the target holds, all of it read back and compared."""

    memories: int
    versions: int
    # LangGraph's key-value items.
    items: int
    # False if the source was still changing during the last pass over it.
    is_current: bool


def copy_store(
    source: Store, origin: Location, location: Location, key: Key | None, timeout: float | None
) -> CopyReport:
    """Copy `source`, which is open at `origin`, to a location that is sealed with `key`."""
    manifest = source.manifest.for_copy(source.cipher, key)
    options = StoreOptions(key, timeout=timeout, defer_scrub=True)
    _prepare_target(source, location, options, manifest)

    with closing(open_store(location, options)) as target:
        copier = _Copier(source, target)
        copier.refuse_changed_target()
        if not (target.owners() or target.ledger(UNFINISHED_LEDGER)):
            target.apply(Changes(appends=[Append(UNFINISHED_LEDGER, 0, [True])]), Expected())
        for _ in range(_MAX_PASSES):
            # Ledgers are read before entries. One that listed a turn which the copy lacks would
            # keep that turn from ever being recorded again.
            found_changes = copier.make_pass(_ledgers_and_tokens(source, origin, location))
            if not found_changes:
                break
        target.scrub()
    if source.manifest.probe != manifest.probe:
        raise StoreError("The source was re-embedded meanwhile. Copy it again, to a new location.")

    # Opened again, so that what is checked comes from the database and not from a cache.
    with closing(open_store(location, options)) as target:
        report = copier.verify(target, is_current=not found_changes)
        target.apply(Changes(erased_ledgers=[UNFINISHED_LEDGER]), Expected())
        return report


def _prepare_target(
    source: Store, location: Location, options: StoreOptions, manifest: Manifest
) -> None:
    """Create the target, or take over an empty store. An earlier copy stays as it is."""
    with closing(open_store(location, replace(options, manifest=manifest))) as target:
        if target.manifest.salt == source.manifest.salt:
            raise ConfigurationError("The target is the source itself. Name another location.")
        if target.digest() == source.digest() and target.manifest.probe == manifest.probe:
            return
        if target.owners() or target.ledger_keys() or _read_tokens(_token_folder(location)):
            raise _not_a_copy()
        target.replace_manifest(manifest)


class _EntryWithHistory(NamedTuple):
    entry: Entry
    versions: list[Version]

    def fingerprint(self) -> bytes:
        """Equal for a memory and its faithful copy."""
        entry, record = self.entry, self.entry.record
        used = record.last_accessed_at and record.last_accessed_at.timestamp()
        text = Payload.of(replace(entry, revision="")).to_json()
        history = sorted((old.id, Payload.of_version(old).to_json()) for old in self.versions)
        return _hash((text, (record.access_count, used, pack_embedding(entry.embedding)), history))


class _Copier:
    def __init__(self, source: Store, target: Store) -> None:
        self._source, self._target = source, target
        # Every copied entry's revision begins with this, so any other write to the target shows.
        salts = (source.manifest.salt, target.manifest.salt)
        self._revision_prefix = source.digest("copy", *salts)[:12]
        # Hashes of what the source held in the latest pass.
        self._owner_hashes: dict[Owner, bytes] = {}
        self._ledger_hashes: dict[str, bytes] = {}
        self._pending = Changes()
        self._has_written = False

    def refuse_changed_target(self) -> None:
        """Copying over what someone has saved in the target would lose it."""
        if self._target.ledger(ROUTES_LEDGER):
            raise _not_a_copy()
        for owner in self._target.owners():
            entries = self._target.select([owner], Filter())
            if not all(entry.revision.startswith(self._revision_prefix) for entry in entries):
                raise _not_a_copy()

    def make_pass(self, ledgers: Ledgers) -> bool:
        """Write every difference. Returns whether there was any."""
        self._has_written = False
        owners = sorted({*self._source.owners(), *self._target.owners()})
        total = sum(self._source.count([owner], Filter()) for owner in owners)
        label = "Catching up" if self._owner_hashes else "Copying"
        with progress(label, total, "rows") as advance:
            self._owner_hashes = {owner: self._copy_owner(owner, advance) for owner in owners}

        self._pending.erased_ledgers += _ledger_keys(self._target) - ledgers.keys()
        for key, values in ledgers.items():
            self._copy_ledger(key, values)
        self._flush()
        self._ledger_hashes = {key: _hash(values) for key, values in ledgers.items()}
        return self._has_written

    def verify(self, target: Store, *, is_current: bool) -> CopyReport:
        memories = versions = items = 0
        is_same = self._owner_hashes.keys() >= set(target.owners())
        with progress("Verifying", len(self._owner_hashes), "owners") as advance:
            for owner, expected in self._owner_hashes.items():
                found = list(_read(target, owner))
                is_same &= _hash(sorted(one.fingerprint() for one in found)) == expected
                versions += sum(len(one.versions) for one in found)
                if owner.scope == ITEMS_SCOPE:
                    items += len(found)
                elif owner.scope != CATALOGUE_SCOPE:
                    memories += len(found)
                advance(1)
        ledger_hashes = {key: _hash(target.ledger(key)) for key in _ledger_keys(target)}
        if not is_same or ledger_hashes != self._ledger_hashes:
            raise StoreError(
                "The target does not hold what was copied to it, so do not rely on it yet. "
                "Stop whatever else uses the target, and run the copy again."
            )
        return CopyReport(memories, versions, items, is_current)

    def _copy_owner(self, owner: Owner, advance: Callable[[int], object]) -> bytes:
        """Returns a hash of all that the owner has in the source."""
        in_target = {one.entry.address: one for one in _read(self._target, owner)}
        fingerprints = []
        for original in _read(self._source, owner):
            fingerprint = original.fingerprint()
            old = in_target.pop(original.entry.address, None)
            if old is None or old.fingerprint() != fingerprint:
                self._overwrite(old, original, self._revision_prefix + fingerprint[:4].hex())
                self._flush(_BATCH)
            fingerprints.append(fingerprint)
            advance(1)
        # What is left has been erased from the source.
        self._pending.erased.update(in_target)
        return _hash(sorted(fingerprints))

    def _overwrite(
        self, old: _EntryWithHistory | None, new: _EntryWithHistory, revision: str
    ) -> None:
        changes, old_versions = self._pending, old.versions if old else []
        wanted = {version.id for version in new.versions}
        changes.puts[new.entry.address] = replace(new.entry, revision=revision)
        changes.versions += [version for version in new.versions if version not in old_versions]
        changes.erased_versions += [version for version in old_versions if version.id not in wanted]
        changes.scrub_overwritten |= old is not None

    def _copy_ledger(self, key: str, values: list[Any]) -> None:
        known = self._target.ledger(key)
        if known != values[: len(known)]:
            # The source's ledger was erased and begun again.
            self._pending.erased_ledgers.append(key)
            self._flush()
            known = []
        for at in range(len(known), len(values), _VALUES_AT_ONCE):
            self._pending.appends.append(Append(key, at, values[at : at + _VALUES_AT_ONCE]))
        self._flush(_BATCH)

    def _flush(self, at_least: int = 0) -> None:
        if self._pending and len(self._pending.puts) + len(self._pending.appends) >= at_least:
            self._target.apply(self._pending, Expected())
            self._pending, self._has_written = Changes(), True


def _read(store: Store, owner: Owner) -> Iterator[_EntryWithHistory]:
    """Oldest first, so that the target orders entries of one time as the source does."""
    entries = store.select([owner], Filter())[::-1]
    for start in range(0, len(entries), _BATCH):
        batch, versions = entries[start : start + _BATCH], defaultdict(list)
        for version in store.history(owner, [entry.record.id for entry in batch]):
            versions[version.record.id].append(version)
        yield from (_EntryWithHistory(entry, versions[entry.record.id]) for entry in batch)


def _ledger_keys(store: Store) -> set[str]:
    """The ledgers to copy: all but those that describe this one store."""
    return set(store.ledger_keys()) - {ROUTES_LEDGER, UNFINISHED_LEDGER}


def _hash(values: object) -> bytes:
    return hashlib.sha256(repr(values).encode()).digest()


def _not_a_copy() -> ConfigurationError:
    return ConfigurationError(
        "The target holds memories that were not copied from this source as it is, so nothing was "
        "changed. Name a new or empty location. To merge two stores, export and import."
    )


def _ledgers_and_tokens(source: Store, origin: Location, location: Location) -> Ledgers:
    """The ledgers that the target should hold.

    The HTTP server's tokens are ledgers in PostgreSQL and files beside Chroma. If the target keeps
    them as files, this writes those.
    """
    ledgers = {key: values for key in _ledger_keys(source) if (values := source.ledger(key))}
    tokens = _read_tokens(_token_folder(origin))
    if (folder := _token_folder(location)) is None:
        return ledgers | tokens
    if is_postgres(origin):
        keys = [key for key in ledgers if key.startswith(_TOKEN_PREFIX)]
        tokens = {key: ledgers.pop(key) for key in keys}
    _write_tokens(folder, tokens)
    return ledgers


def _token_folder(location: Location) -> Path | None:
    return None if is_postgres(location) else token_folder(location)


def _read_tokens(folder: Path | None) -> Ledgers:
    try:
        files = folder.glob(TOKEN_FILES) if folder else ()
        return {_TOKEN_PREFIX + file.stem: [json.loads(file.read_bytes())] for file in files}
    except (OSError, ValueError):
        raise StoreError(f"A token in {folder} cannot be read. Revoke it, or try again.") from None


def _write_tokens(folder: Path, tokens: Ledgers) -> None:
    """Make a folder hold just these tokens."""
    wanted = {folder / f"{key.removeprefix(_TOKEN_PREFIX)}.json": tokens[key] for key in tokens}
    try:
        for file in set(folder.glob(TOKEN_FILES)) - wanted.keys():
            file.unlink()
        for file, values in wanted.items():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(json.dumps(values[-1], indent=2))
    except OSError as error:
        raise StoreError(f"Tokens cannot be kept in {folder}: {error.strerror}.") from error
