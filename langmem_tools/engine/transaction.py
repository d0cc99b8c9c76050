"""Read, decide, then write on condition that what was read still stands."""

import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.engine import audit
from langmem_tools.engine.actor import Actor
from langmem_tools.errors import StoreError
from langmem_tools.storage import By, Changes, Expected, Lookup, StaleReadError, keys_of
from langmem_tools.storage.changes import Append

T = TypeVar("T")

_ATTEMPTS = 200
_LONGEST_PAUSE = 0.1


class Transaction:
    """Reads show its own changes, and leave out what has expired. It holds no lock."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self.store = actor.store
        self.now = actor.now()
        self.changes = Changes()
        self._expected = Expected()
        # Entries by id: those that each lookup found, and this transaction's own puts.
        self._found: dict[Lookup, dict[str, Entry]] = {}
        self._own: defaultdict[Lookup, dict[str, Entry]] = defaultdict(dict)
        self._read: dict[Address, Entry] = {}
        self._kinds: set[By] = set()
        self._ledgers: dict[str, list[Any]] = {}

    def prefetch(self, by: By, wanted: Iterable[tuple[Owner, str | None]]) -> None:
        """Make many lookups in one call for each owner."""
        missing: defaultdict[Owner, set[str]] = defaultdict(set)
        for owner, key in wanted:
            if key is not None and Lookup(owner, by, key) not in self._found:
                missing[owner].add(key)
        for owner, keys in missing.items():
            found: dict[str, dict[str, Entry]] = {key: {} for key in keys}
            for entry in self.store.lookup([owner], by, keys):
                self._read[entry.address] = entry
                for key in keys.intersection(keys_of(entry, by)):
                    found[key][entry.record.id] = entry
            for key, entries in found.items():
                revisions = {id: entry.revision for id, entry in entries.items()}
                self._expected.lookups.setdefault(Lookup(owner, by, key), revisions)
                self._found[Lookup(owner, by, key)] = entries

    def lookup(self, owner: Owner, by: By, key: str) -> list[Entry]:
        self.prefetch(by, [(owner, key)])
        if by not in self._kinds:
            self._kinds.add(by)
            for entry in self.changes.puts.values():
                self._file(entry, [by])
        lookup = Lookup(owner, by, key)
        latest = map(self.latest, (self._found[lookup] | self._own.get(lookup, {})).values())
        return [
            entry
            for entry in latest
            if not entry.has_expired(self.now) and entry.address not in self.changes.erased
            if entry.address not in self.changes.puts or key in keys_of(entry, by)
        ]

    def get(self, address: Address) -> Entry | None:
        return next(iter(self.lookup(address.owner, "id", address.id)), None)

    def latest(self, entry: Entry) -> Entry:
        """An entry as this transaction has left it so far."""
        return self.changes.puts.get(entry.address, entry)

    def depend_on(self, entry: Entry) -> Entry:
        """Commit only if an entry that was read in some other way is unchanged. Returns it."""
        if entry.address not in self.changes.puts:
            id, self._read[entry.address] = entry.record.id, entry
            self._expected.lookups[Lookup(entry.owner, "id", id)] = {id: entry.revision}
        return self.latest(entry)

    def ledger(self, key: str) -> list[Any]:
        if key not in self._ledgers:
            self._ledgers[key] = self._expected.ledgers[key] = self.store.ledger(key)
        return self._ledgers[key]

    def put(self, entry: Entry) -> Entry:
        entry = self.changes.puts[entry.address] = replace(entry, revision=secrets.token_hex(4))
        self._file(entry, self._kinds)
        return entry

    def keep_version(self, entry: Entry, owner: Owner) -> None:
        """Add an entry's present text to the history of its memory, which `owner` now has."""
        self.changes.versions.append(Version(owner, entry.record, entry.version))

    def erase(self, entries: Iterable[Entry]) -> None:
        self.changes.erased.update(entry.address for entry in entries)

    def append(self, key: str, values: list[Any]) -> None:
        known = self.ledger(key)
        self.changes.appends.append(Append(key, len(known), values))
        self._ledgers[key] = known + values

    def commit(self) -> None:
        if self.changes:
            changes, self.changes = self.changes, Changes()
            self.store.apply(changes, self._expected)
            audit.report(self._actor, audit.actions_in(changes, self._read))

    def _file(self, entry: Entry, kinds: Iterable[By]) -> None:
        for by in kinds:
            for key in keys_of(entry, by):
                self._own[Lookup(entry.owner, by, key)][entry.record.id] = entry


def transact(actor: Actor, decide: Callable[[Transaction], T]) -> T:
    """Run `decide` and commit its changes. It runs again if another writer got there first."""
    for attempt in range(_ATTEMPTS):
        transaction = Transaction(actor)
        try:
            result = decide(transaction)
            transaction.commit()
        except StaleReadError:
            time.sleep(random.uniform(0, min(0.002 * 2**attempt, _LONGEST_PAUSE)))
        else:
            return result
    raise StoreError("Others keep changing the same memories, so nothing was written. Try again.")
