"""Read, decide, then write on condition that what was read still stands."""

import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from langmem_tools.domain import sharing
from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.engine import audit
from langmem_tools.engine.actor import Actor
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES
from langmem_tools.storage import By, Changes, Expected, Lookup, StaleReadError, Store, keys_of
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
        record, identity = entry.record, self._actor.identity
        if known := self.changes.puts.get(entry.address) or self._read.get(entry.address):
            # A back-dated save goes straight into the history, with the labels that it inherits.
            record = sharing.credited(known.record, record, identity.user)
        version = sharing.new_version(entry.owner, record, entry.version)
        is_moved = owner != entry.owner
        self.changes.versions.append(
            sharing.moved(version, owner, identity) if is_moved else version
        )

    def whole_history(self, entry: Entry) -> list[Version]:
        """With the versions that the actor may not read: to move or erase, and never to show."""
        return self._actor.services.store.history(entry.owner, [entry.record.id])

    def move_history(self, entry: Entry, owner: Owner) -> None:
        for version in self.whole_history(entry):
            self.changes.versions.append(sharing.moved(version, owner, self._actor.identity))

    def erase(self, entries: Iterable[Entry]) -> None:
        self.changes.erased.update(entry.address for entry in entries)

    def append(self, key: str, values: list[Any]) -> None:
        known = self.ledger(key)
        self.changes.appends.append(Append(key, len(known), values))
        self._ledgers[key] = known + values

    def commit(self) -> None:
        if self.changes:
            if self._actor.services.lacks_wanted_encryption:
                self._refuse_plain_text()
            self._note_guests()
            changes, self.changes = self.changes, Changes()
            self.store.apply(changes, self._expected)
            audit.report(self._actor, audit.actions_in(changes, self._read))

    def _refuse_plain_text(self) -> None:
        """Let through only what erasing and reading bring along, none of which is new text."""
        if self.changes.erased_authors:
            return
        for address, entry in self.changes.puts.items():
            old = self._read.get(address)
            is_by_the_way = self.changes.erases or address.owner.scope not in SCOPES
            if not (is_by_the_way and old and _words(old) == _words(entry)):
                raise ConfigurationError(
                    "LANGMEM_TOOLS_ENCRYPTION_KEY is set, but this store is not encrypted, so "
                    "nothing was written. Encrypt it with `langmem-tools copy NEW_LOCATION` and "
                    "use that copy, or unset the variable."
                )

    def _note_guests(self) -> None:
        """List each owner in the ledger of every user whose words it now has as a guest's."""
        written: list[Entry | Version] = [*self.changes.puts.values(), *self.changes.versions]
        guests = {(one.owner, user) for one in written for user in one.record.labelled_by.values()}
        for old in self.changes.versions:
            if old.owner.scope in PRIVATE_SCOPES and old.record.created_by != old.owner.ids[0]:
                guests.add((old.owner, old.record.created_by))
        for owner, user in guests:
            key, mark = guest_ledger(self.store, owner.tenant, user), guest_mark(self.store, owner)
            if mark not in self.ledger(key):
                self.append(key, [mark])

    def _file(self, entry: Entry, kinds: Iterable[By]) -> None:
        for by in kinds:
            for key in keys_of(entry, by):
                self._own[Lookup(entry.owner, by, key)][entry.record.id] = entry


def guest_ledger(store: Store, tenant: str, user: str) -> str:
    """The ledger of the owners under which a user has words in other people's memories."""
    return f"guest-{store.digest('guest', tenant, user)}"


def guest_mark(store: Store, owner: Owner) -> str:
    return store.digest("host", *owner)


def _words(entry: Entry) -> object:
    return entry.record.content, sharing.labels_of(entry.record), entry.extra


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
