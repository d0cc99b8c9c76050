"""All that a store holds by or about one user, and erasing it."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from langmem_tools.domain import sharing
from langmem_tools.domain.entry import Address, Entry, Owner, Version, searchable_text
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import check_strings, fold
from langmem_tools.engine import erasure, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.items import check_none_unassigned
from langmem_tools.engine.transaction import Transaction, guest_ledger, guest_mark, transact
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES, MemoryRecord
from langmem_tools.storage.payload import DamagedError
from langmem_tools.storage.routing import check_reaches_all

_SHARED_SCOPES = set(SCOPES) - set(PRIVATE_SCOPES)
# As a subject, these are the speakers of everybody's recorded turns.
_ROLES = {"user", "assistant"}


class UserData:
    """The user's private scopes, their words elsewhere, and what shared scopes say about them.

    A token reaches the latter only in its own scopes and, `to_erase`, only where it may write.
    What other users keep in their private scopes is theirs, whoever it is about.
    """

    def __init__(self, actor: Actor, aliases: Iterable[str] | None, *, to_erase: bool) -> None:
        if actor.identity.user_id is None:
            raise ConfigurationError("This needs a named user. Bind a user_id first.")
        self._actor, self._to_erase, self.user = actor, to_erase, actor.identity.user_id
        # The folded subjects that stand for the user.
        self._names = {*map(fold, [self.user, *check_strings("aliases", aliases)])} - _ROLES - {""}
        store, tenant, live = actor.services.store, actor.identity.tenant, Filter(now=actor.now())
        check_reaches_all(store)
        check_none_unassigned(actor, self._names)

        owners = store.owners(tenant)
        shared = [owner for owner in owners if owner.scope in _SHARED_SCOPES]
        reached = list(filter(self._reaches, shared))
        about = [e for n in self._names for e in store.select(reached, replace(live, subject=n))]
        found = [*erasure.written_by(actor), *about]
        for owner in owners:
            if sharing.as_reader(owner) == sharing.person(tenant, self.user):
                # Others' texts that the user has moved here. Damage must not hold up an erasure.
                with suppress(DamagedError):
                    found += store.select([owner], live)
        entries = {entry.address: entry for entry in found}
        # Memories and items, newest first.
        self.entries = sorted(entries.values(), key=lambda e: e.record.created_at, reverse=True)

        marks = store.ledger(guest_ledger(store, tenant, self.user))
        hosts = [owner for owner in owners if marks and guest_mark(store, owner) in marks]
        touched = store.lookup(hosts, "author", [self.user])
        # Other people's memories to which the user has given a label.
        self.labelled = [
            e for e in touched if e.address not in entries and e.record.created_by != self.user
        ]

        revised: defaultdict[Owner, set[str]] = defaultdict(set)
        others = store.select(list({*shared, *hosts}), replace(live, revised=True))
        for entry in (*self.entries, *others):
            if entry.version:
                revised[entry.owner].add(entry.record.id)
        # Every history that can hold the user's words, with other people's versions still in it.
        self.versions: dict[Address, list[Version]] = {}
        for owner, ids in revised.items():
            for version in store.history(owner, ids):
                self.versions.setdefault(version.address, []).append(version)

    def includes(self, version: Version) -> bool:
        record = version.record
        return record.created_by == self.user or self._is_told(record, sharing.readers_of(version))

    def versions_elsewhere(self) -> list[Version]:
        """The user's versions in the history of memories that have become other people's."""
        own = {entry.address for entry in self.entries}
        others = (old for at, some in self.versions.items() if at not in own for old in some)
        return list(filter(self.includes, others))

    def shown(self, record: MemoryRecord, readers: Iterable[Owner]) -> MemoryRecord:
        """A record for the user's eyes. Where they cannot read it, without others' labels."""
        readers, own = set(map(sharing.as_reader, readers)), self._actor.identity.owners.values()
        is_open = not readers.isdisjoint(own) or self._is_told(record, readers)
        return record if is_open else sharing.authors_words(record)

    def _is_told(self, record: MemoryRecord, readers: Iterable[Owner]) -> bool:
        return fold(record.subject or "") in self._names and any(map(self._reaches, readers))

    def _reaches(self, owner: Owner) -> bool:
        actor = self._actor
        is_own = owner in actor.owners() and (owner.scope in actor.writable or not self._to_erase)
        return owner.scope in _SHARED_SCOPES and (is_own or not actor.is_restricted)


def erase_user(actor: Actor, aliases: Iterable[str] | None, *, dry_run: bool) -> int:
    aliases = check_strings("aliases", aliases)

    def decide(transaction: Transaction) -> int:
        tenant, changes = actor.identity.tenant, transaction.changes
        # Read first, so that a label which the user gives meanwhile makes this run again.
        transaction.ledger(guests := guest_ledger(actor.store, tenant, actor.identity.user))
        data = UserData(actor, aliases, to_erase=True)
        actor.check_writable("user")
        if dry_run:
            return len(data.entries)
        permits.revoke(actor, transaction)
        changes.erased_authors.append((tenant, data.user))
        changes.erased_ledgers.append(guests)
        for entry in map(transaction.depend_on, data.labelled):
            _put_without_user(actor, transaction, entry, entry.record)
        own = {entry.address for entry in data.entries}
        for address in data.versions.keys() - own:
            _clean_history(actor, transaction, data, data.versions[address])
        doomed = [e for e in data.entries if not _hand_back(actor, transaction, data, e)]
        # Among the user's own memories nothing is left that could point to an erased one.
        validity.erase(transaction, [e for e in doomed if e.owner.scope in _SHARED_SCOPES])
        transaction.erase(doomed)
        changes.scrub_overwritten = bool(changes.puts)
        return len(data.entries)

    return transact(actor, decide)


def _hand_back(actor: Actor, transaction: Transaction, data: UserData, entry: Entry) -> bool:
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
    _put_without_user(actor, transaction, restored, record)
    if is_moving:
        moved = (replace(old, owner=owner, readers=sharing.readers_of(old)) for old in earlier)
        transaction.changes.versions += [_without_user(actor, old) for old in moved]
    else:
        transaction.changes.erased_versions.append(last)
        _clean_history(actor, transaction, data, [old for old in versions if old is not last])
    return not is_moving


def _put_without_user(
    actor: Actor, transaction: Transaction, entry: Entry, record: MemoryRecord
) -> None:
    record, embedding = sharing.without_labels(record, [actor.identity.user]), entry.embedding
    if searchable_text(record) != searchable_text(entry.record):
        (embedding,) = actor.services.embed([record])
    transaction.put(replace(entry, record=record, embedding=embedding))


def _clean_history(
    actor: Actor, transaction: Transaction, data: UserData, versions: Iterable[Version]
) -> None:
    """Erase the user's versions of a memory that stays, and their traces in the other versions."""
    for old in versions:
        if data.includes(old):
            transaction.changes.erased_versions.append(old)
        elif (new := _without_user(actor, old)) is not old:
            transaction.changes.erased_versions.append(old)
            transaction.changes.versions.append(new)


def _without_user(actor: Actor, old: Version) -> Version:
    """A version that no longer names the user. A store never writes over one, so it is new."""
    user = actor.identity.user
    readers = tuple(one for one in old.readers if one != sharing.person(one.tenant, user))
    if readers == old.readers and user not in old.record.labelled_by.values():
        return old
    return Version(
        old.owner, sharing.without_labels(old.record, [user]), old.number, readers=readers
    )
