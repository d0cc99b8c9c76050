"""Read, decide, then write on condition that what was read still stands.

Every write of the engine goes through `transact`. No lock is held while it decides, so nobody waits
for another's embedding or judging. If someone else has written meanwhile, it decides again.
"""

import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from langmem_tools.domain import sharing
from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.engine import observe
from langmem_tools.engine.caller import Caller
from langmem_tools.errors import ConfigurationError, InvalidInputError, StoreError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES
from langmem_tools.storage import (
    Append,
    By,
    Changes,
    Expected,
    Lookup,
    StaleReadError,
    Store,
    keys_of,
)

T = TypeVar("T")

_ATTEMPTS = 200
_LONGEST_PAUSE = 0.1


class ErasedMeanwhileError(InvalidInputError):
    """The user has erased something since a save was planned, so it might bring that back."""


def transact(caller: Caller, decide: Callable[["Transaction"], T]) -> T:
    """Run `decide` and commit its changes. It runs again if another writer got there first."""
    for attempt in range(_ATTEMPTS):
        transaction = Transaction(caller)
        try:
            result = decide(transaction)
            transaction.commit()
        except StaleReadError:
            time.sleep(random.uniform(0, min(0.002 * 2**attempt, _LONGEST_PAUSE)))
        else:
            return result
    raise StoreError("Others keep changing the same memories, so nothing was written. Try again.")


class Transaction:
    """One attempt at a write. Its reads show its own changes, and leave out what has expired."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.store = caller.store
        self.now = caller.now()
        self.changes = Changes()
        # The reads that the store makes again when it writes.
        self._expected = Expected()
        # For each lookup, entries by id: those in the store, and those that were put since.
        self._stored: dict[Lookup, dict[str, Entry]] = {}
        self._put: defaultdict[Lookup, dict[str, Entry]] = defaultdict(dict)
        # `_put` is kept up only for the kinds of lookup that have been used.
        self._kinds_used: set[By] = set()
        # Each entry as it was before this transaction.
        self._before: dict[Address, Entry] = {}
        self._ledgers: dict[str, list[Any]] = {}

    # Reading

    def get(self, address: Address) -> Entry | None:
        return next(iter(self.lookup(address.owner, "id", address.id)), None)

    def lookup(self, owner: Owner, by: By, key: str) -> list[Entry]:
        self.prefetch(by, [(owner, key)])
        if by not in self._kinds_used:
            self._kinds_used.add(by)
            for entry in self.changes.puts.values():
                self._index_put(entry, [by])
        lookup = Lookup(owner, by, key)
        found = self._stored[lookup] | self._put.get(lookup, {})
        return [
            entry
            for entry in map(self.latest, found.values())
            if not entry.has_expired(self.now) and entry.address not in self.changes.erased
            # One that this transaction has changed may have lost the key.
            if entry.address not in self.changes.puts or key in keys_of(entry, by)
        ]

    def prefetch(self, by: By, wanted: Iterable[tuple[Owner, str | None]]) -> None:
        """Make many lookups in one call to the store for each owner."""
        missing: defaultdict[Owner, set[str]] = defaultdict(set)
        for owner, key in wanted:
            if key is not None and Lookup(owner, by, key) not in self._stored:
                missing[owner].add(key)
        for owner, keys in missing.items():
            found: dict[str, dict[str, Entry]] = {key: {} for key in keys}
            for entry in self.store.lookup([owner], by, keys):
                self._before[entry.address] = entry
                for key in keys.intersection(keys_of(entry, by)):
                    found[key][entry.record.id] = entry
            for key, entries in found.items():
                revisions = {id: entry.revision for id, entry in entries.items()}
                self._expected.lookups.setdefault(Lookup(owner, by, key), revisions)
                self._stored[Lookup(owner, by, key)] = entries

    def latest(self, entry: Entry) -> Entry:
        """An entry as this transaction has left it so far."""
        return self.changes.puts.get(entry.address, entry)

    def depend_on(self, entry: Entry) -> Entry:
        """Commit only if an entry that was read in some other way is unchanged. Returns it."""
        if entry.address not in self.changes.puts:
            id = entry.record.id
            self._before[entry.address] = entry
            self._expected.lookups[Lookup(entry.owner, "id", id)] = {id: entry.revision}
        return self.latest(entry)

    def topic_holder(self, owner: Owner, key: str | None, own_id: str = "") -> Entry | None:
        """The memory that has this `topic_key`, if any.

        A store of format 1 may hold two, such as "home city" and "home_city". The one with
        `own_id` then counts, or else the newer.
        """
        holders = self.lookup(owner, "topic", key) if key else []
        return max(
            holders, key=lambda e: (e.record.id == own_id, e.record.updated_at), default=None
        )

    def ledger(self, key: str) -> list[Any]:
        """The values of a ledger, which is a list in the store that only grows."""
        if key not in self._ledgers:
            self._ledgers[key] = self._expected.ledgers[key] = self.store.ledger(key)
        return self._ledgers[key]

    # Changing

    def put(self, entry: Entry) -> Entry:
        entry = self.changes.puts[entry.address] = replace(entry, revision=secrets.token_hex(4))
        self._index_put(entry, self._kinds_used)
        return entry

    def erase(self, entries: Iterable[Entry]) -> None:
        self.changes.erased.update(entry.address for entry in entries)

    def keep_version(self, entry: Entry, owner: Owner) -> None:
        """Add an entry's present text to the history of its memory, which `owner` now has."""
        record, identity = entry.record, self.caller.identity
        if known := self.changes.puts.get(entry.address) or self._before.get(entry.address):
            # A back-dated save goes straight into the history, with the labels that it inherits.
            record = sharing.credited(known.record, record, identity.user)
        version = sharing.new_version(entry.owner, record, entry.version)
        if owner != entry.owner:
            version = sharing.moved(version, owner, identity)
        self.changes.versions.append(version)

    def move_history(self, entry: Entry, owner: Owner) -> None:
        for version in self.caller.history(entry, unreadable_too=True):
            self.changes.versions.append(sharing.moved(version, owner, self.caller.identity))

    def append(self, key: str, values: list[Any]) -> None:
        known = self.ledger(key)
        self.changes.appends.append(Append(key, len(known), values))
        self._ledgers[key] = known + values

    def erase_ledger(self, key: str) -> None:
        self.changes.erased_ledgers.append(key)

    def _index_put(self, entry: Entry, kinds: Iterable[By]) -> None:
        for by in kinds:
            for key in keys_of(entry, by):
                self._put[Lookup(entry.owner, by, key)][entry.record.id] = entry

    # The erasure stamp
    #
    # Work that will write later, such as background learning, could bring back what the user has
    # erased meanwhile. So it first takes the user's stamp, a random value in the store. Every
    # erasure removes the stamp, for all processes at once, and a save with an old one is refused.

    def take_erasure_stamp(self) -> str:
        key = self._stamp_key()
        if not self.ledger(key):
            self.append(key, [secrets.token_hex(8)])
        return str(self.ledger(key)[0])

    def remove_erasure_stamp(self) -> None:
        self.erase_ledger(self._stamp_key())

    def has_old_erasure_stamp(self) -> bool:
        stamp = self.caller.erasure_stamp
        return stamp is not None and stamp not in self.ledger(self._stamp_key())

    def check_erasure_stamp(self) -> None:
        if self.has_old_erasure_stamp():
            raise ErasedMeanwhileError("The user has erased memories since this save was planned.")

    def _stamp_key(self) -> str:
        # Stores hold this key, and the processes on one store must agree on it.
        identity = self.caller.identity
        return f"permit-{self.store.digest('permit', identity.tenant, identity.user)}"

    # Committing

    def commit(self) -> None:
        if not self.changes:
            return
        if self.caller.resources.lacks_wanted_encryption:
            self._refuse_plain_text()
        self._note_guests()
        changes, self.changes = self.changes, Changes()
        self.store.apply(changes, self._expected)
        observe.report(self.caller, observe.actions_in(changes, self._before))

    def _refuse_plain_text(self) -> None:
        """Allow only the writes that erasing and reading cause, none of which holds new text."""
        if self.changes.erased_authors:
            return
        for address, entry in self.changes.puts.items():
            old = self._before.get(address)
            is_side_effect = self.changes.erases or address.owner.scope not in SCOPES
            if not (is_side_effect and old and _all_text(old) == _all_text(entry)):
                raise ConfigurationError(
                    "LANGMEM_TOOLS_ENCRYPTION_KEY is set, but this store is not encrypted, so "
                    "nothing was written. Encrypt it with `langmem-tools copy NEW_LOCATION` and "
                    "use that copy, or unset the variable."
                )

    def _note_guests(self) -> None:
        """Note where a user's words now stand in another's memory, for `erase_user` to find."""
        written: list[Entry | Version] = [*self.changes.puts.values(), *self.changes.versions]
        guests = {(one.owner, user) for one in written for user in one.record.labelled_by.values()}
        for old in self.changes.versions:
            if old.owner.scope in PRIVATE_SCOPES and old.record.created_by != old.owner.ids[0]:
                guests.add((old.owner, old.record.created_by))
        for owner, user in guests:
            key, host = guest_ledger(self.store, owner.tenant, user), host_digest(self.store, owner)
            if host not in self.ledger(key):
                self.append(key, [host])


def guest_ledger(store: Store, tenant: str, user: str) -> str:
    """The key of the list of owners in whose memories this user has labels or versions."""
    return f"guest-{store.digest('guest', tenant, user)}"


def host_digest(store: Store, owner: Owner) -> str:
    """How an owner is written in a `guest_ledger`."""
    return store.digest("host", *owner)


def _all_text(entry: Entry) -> object:
    return entry.record.content, sharing.labels_of(entry.record), entry.extra
