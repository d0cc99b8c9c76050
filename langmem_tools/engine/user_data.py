"""All that a store holds by or about one user, and erasing it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from langmem_tools.domain import sharing
from langmem_tools.domain.entry import (
    CATALOGUE_SCOPE,
    Address,
    Entry,
    Owner,
    Version,
    searchable_text,
)
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import check_strings, fold
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.erase import erase_entries
from langmem_tools.engine.items import check_none_unassigned
from langmem_tools.engine.transaction import Transaction, guest_ledger, host_digest, transact
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES, MemoryRecord
from langmem_tools.storage import DamagedError, check_reaches_all

_SHARED_SCOPES = set(SCOPES) - set(PRIVATE_SCOPES)
# Everybody's recorded turns have these subjects, so they never stand for one user.
_ROLES = {"user", "assistant"}


class UserData:
    """The user's private scopes, their words elsewhere, and what shared scopes say about them.

    A token reaches the last of these only in its own scopes, and erases only where it may write.
    What other users keep in their private scopes is theirs, whoever it is about.
    """

    def __init__(self, caller: Caller, aliases: Iterable[str] | None, *, to_erase: bool) -> None:
        if caller.identity.user_id is None:
            raise ConfigurationError("This needs a named user. Bind a user_id first.")
        self._caller, self._to_erase, self.user = caller, to_erase, caller.identity.user_id
        # The folded subjects that stand for the user.
        self._names = {*map(fold, [self.user, *check_strings("aliases", aliases)])} - _ROLES - {""}
        check_reaches_all(caller.store)
        check_none_unassigned(caller, self._names)
        self._live = Filter(now=caller.now())
        owners = caller.store.owners(caller.identity.tenant)
        shared = [owner for owner in owners if owner.scope in _SHARED_SCOPES]
        hosts = self._hosts_among(owners)

        # The user's memories and items, and the shared ones about them, newest first.
        self.entries = self._find_entries(owners, shared)
        # Other people's memories to which the user has given a label.
        self.labelled = self._find_labelled(hosts)
        # Every history that can hold the user's words, with other people's versions still in it.
        others = caller.store.select(list({*shared, *hosts}), replace(self._live, revised=True))
        revised = (entry for entry in (*self.entries, *others) if entry.version)
        self.versions = caller.histories(revised, unreadable_too=True)

    def _hosts_among(self, owners: list[Owner]) -> list[Owner]:
        """The owners in whose memories the user has left labels or versions."""
        store = self._caller.store
        noted = store.ledger(guest_ledger(store, self._caller.identity.tenant, self.user))
        return [owner for owner in owners if noted and host_digest(store, owner) in noted]

    def _find_entries(self, owners: list[Owner], shared: list[Owner]) -> list[Entry]:
        store, found = self._caller.store, written_by(self._caller)
        reached = list(filter(self._reaches, shared))
        for name in self._names:
            found += store.select(reached, replace(self._live, subject=name))
        for owner in owners:
            if sharing.as_reader(owner) == sharing.person(owner.tenant, self.user):
                # Others' texts that the user has moved here. Damage must not hold up an erasure.
                with suppress(DamagedError):
                    found += store.select([owner], self._live)
        each_once = {entry.address: entry for entry in found}.values()
        return sorted(each_once, key=lambda entry: entry.record.created_at, reverse=True)

    def _find_labelled(self, hosts: list[Owner]) -> list[Entry]:
        own = {entry.address for entry in self.entries}
        touched = self._caller.store.lookup(hosts, "author", [self.user])
        return [e for e in touched if e.address not in own and e.record.created_by != self.user]

    def includes(self, version: Version) -> bool:
        """Whether a version is by the user or about them."""
        record = version.record
        return record.created_by == self.user or self._is_about_user(
            record, sharing.readers_of(version)
        )

    def versions_elsewhere(self) -> list[Version]:
        """The user's versions in the history of memories that have become other people's."""
        own = {entry.address for entry in self.entries}
        others = (old for at, some in self.versions.items() if at not in own for old in some)
        return list(filter(self.includes, others))

    def shown(self, record: MemoryRecord, readers: Iterable[Owner]) -> MemoryRecord:
        """The record without others' labels, unless they can read it anyway."""
        readers, own = set(map(sharing.as_reader, readers)), self._caller.identity.owners.values()
        is_open = not readers.isdisjoint(own) or self._is_about_user(record, readers)
        return record if is_open else sharing.authors_words(record)

    def _is_about_user(self, record: MemoryRecord, readers: Iterable[Owner]) -> bool:
        return fold(record.subject or "") in self._names and any(map(self._reaches, readers))

    def _reaches(self, owner: Owner) -> bool:
        caller = self._caller
        is_own = owner in caller.owners() and (
            owner.scope in caller.writable_scopes or not self._to_erase
        )
        return owner.scope in _SHARED_SCOPES and (is_own or not caller.is_restricted)


def written_by(caller: Caller) -> list[Entry]:
    """The memories and items whose text is the user's, in any scope, newest first."""
    now, written = (
        caller.now(),
        caller.store.written_by(caller.identity.tenant, caller.identity.user),
    )
    live = (e for e in written if e.owner.scope != CATALOGUE_SCOPE and not e.has_expired(now))
    return sorted(live, key=lambda entry: entry.record.created_at, reverse=True)


def erase_user(caller: Caller, aliases: Iterable[str] | None, *, dry_run: bool) -> int:
    aliases = check_strings("aliases", aliases)

    def decide(transaction: Transaction) -> int:
        tenant, changes = caller.identity.tenant, transaction.changes
        # Read first, so that a label which the user gives meanwhile makes this run again.
        guests = guest_ledger(caller.store, tenant, caller.identity.user)
        transaction.ledger(guests)
        data = UserData(caller, aliases, to_erase=True)
        caller.check_writable("user")
        if dry_run:
            return len(data.entries)
        transaction.remove_erasure_stamp()
        changes.erased_authors.append((tenant, data.user))
        transaction.erase_ledger(guests)
        for entry in map(transaction.depend_on, data.labelled):
            _put_without_user(caller, transaction, entry, entry.record)
        own = {entry.address for entry in data.entries}
        for address in data.versions.keys() - own:
            _clean_history(caller, transaction, data, data.versions[address])
        doomed = [e for e in data.entries if not _hand_back(caller, transaction, data, e)]
        # Among the user's own memories nothing is left that could point to an erased one.
        erase_entries(transaction, [e for e in doomed if e.owner.scope in _SHARED_SCOPES])
        transaction.erase(doomed)
        changes.scrub_overwritten = bool(changes.puts)
        return len(data.entries)

    return transact(caller, decide)


def _hand_back(caller: Caller, transaction: Transaction, data: UserData, entry: Entry) -> bool:
    """Restore another user's version of a shared memory that this user had rewritten.

    If the memory has moved since, that version goes back to where it was written. Returns whether
    there is still a memory at the entry's address.
    """
    versions = data.versions.get(entry.address, []) if entry.owner.scope in _SHARED_SCOPES else []
    others = [old for old in versions if not data.includes(old)]
    if not others:
        return False
    *earlier, last = others
    readers = sharing.readers_of(last)
    owner = entry.owner if entry.owner in readers else readers[0]
    is_moving = owner != entry.owner
    if owner == sharing.person(owner.tenant, data.user) or (
        is_moving and transaction.get(Address(owner, entry.record.id))
    ):
        return False
    transaction.depend_on(entry)
    restored = Entry(owner, entry.record, entry.embedding, version=last.number)
    record = last.record.model_copy(update={"scope": owner.scope})
    _put_without_user(caller, transaction, restored, record)
    if is_moving:
        moved = (replace(old, owner=owner, readers=sharing.readers_of(old)) for old in earlier)
        transaction.changes.versions += [_without_user(caller, old) for old in moved]
    else:
        transaction.changes.erased_versions.append(last)
        _clean_history(caller, transaction, data, [old for old in versions if old is not last])
    return not is_moving


def _put_without_user(
    caller: Caller, transaction: Transaction, entry: Entry, record: MemoryRecord
) -> None:
    record, embedding = sharing.without_labels(record, [caller.identity.user]), entry.embedding
    if searchable_text(record) != searchable_text(entry.record):
        (embedding,) = caller.embed([record])
    transaction.put(replace(entry, record=record, embedding=embedding))


def _clean_history(
    caller: Caller, transaction: Transaction, data: UserData, versions: Iterable[Version]
) -> None:
    """Erase the user's versions of a memory that stays, and their traces in the other versions."""
    for old in versions:
        if data.includes(old):
            transaction.changes.erased_versions.append(old)
        elif (new := _without_user(caller, old)) is not old:
            transaction.changes.erased_versions.append(old)
            transaction.changes.versions.append(new)


def _without_user(caller: Caller, old: Version) -> Version:
    """A version that no longer names the user. Stores never overwrite one, so it gets a new id."""
    user = caller.identity.user
    readers = tuple(one for one in old.readers if one != sharing.person(one.tenant, user))
    if readers == old.readers and user not in old.record.labelled_by.values():
        return old
    return Version(
        old.owner, sharing.without_labels(old.record, [user]), old.number, readers=readers
    )
