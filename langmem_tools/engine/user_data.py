"""All that a store holds by or about one user, and erasing it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import check_strings, fold
from langmem_tools.engine import erasure, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES, MemoryRecord

_SHARED_SCOPES = set(SCOPES) - set(PRIVATE_SCOPES)
# As a subject, these are the speakers of everybody's recorded turns.
_ROLES = {"user", "assistant"}


@dataclass(frozen=True)
class UserData:
    """What other users keep in their private scopes is theirs, whoever it is about."""

    user: str
    # The folded subjects that stand for the user.
    names: frozenset[str]
    # Memories and items, newest first.
    entries: list[Entry]
    # The history of those, and of shared memories, with other people's versions still in it.
    versions: dict[Address, list[Version]]

    @classmethod
    def of(cls, actor: Actor, aliases: Iterable[str] | None) -> "UserData":
        user, store = actor.identity.user_id, actor.store
        if user is None:
            raise ConfigurationError("This needs a named user. Bind a user_id first.")
        names = frozenset(map(fold, [user, *check_strings("aliases", aliases)])) - _ROLES - {""}
        shared = [one for one in store.owners(actor.identity.tenant) if one.scope in _SHARED_SCOPES]
        live = Filter(now=actor.now())
        about = [e for name in names for e in store.select(shared, replace(live, subject=name))]
        entries = {entry.address: entry for entry in (*erasure.written_by(actor), *about)}
        revised: defaultdict[Owner, set[str]] = defaultdict(set)
        for entry in (*entries.values(), *store.select(shared, replace(live, revised=True))):
            if entry.version:
                revised[entry.owner].add(entry.record.id)
        versions: defaultdict[Address, list[Version]] = defaultdict(list)
        for owner, ids in revised.items():
            for version in store.history(owner, ids):
                versions[version.address].append(version)
        newest = sorted(entries.values(), key=lambda entry: entry.record.created_at, reverse=True)
        return cls(user, names, newest, dict(versions))

    def is_about(self, record: MemoryRecord) -> bool:
        return fold(record.subject or "") in self.names

    def includes(self, record: MemoryRecord) -> bool:
        return record.created_by == self.user or self.is_about(record)

    def versions_elsewhere(self) -> list[Version]:
        """The user's versions in the history of memories that have become other people's."""
        own = {entry.address for entry in self.entries}
        others = (old for at, some in self.versions.items() if at not in own for old in some)
        return [old for old in others if self.includes(old.record)]


def erase_user(actor: Actor, aliases: Iterable[str] | None, *, dry_run: bool) -> int:
    aliases = check_strings("aliases", aliases)

    def decide(transaction: Transaction) -> int:
        data = UserData.of(actor, aliases)
        actor.check_writable("user")
        if dry_run:
            return len(data.entries)
        permits.revoke(actor, transaction)
        transaction.changes.erased_authors.append((actor.identity.tenant, data.user))
        transaction.changes.erased_versions += data.versions_elsewhere()
        doomed = [
            entry for entry in data.entries if not _hand_back(actor, transaction, data, entry)
        ]
        # Among the user's own memories nothing is left that could point to an erased one.
        validity.erase(transaction, [e for e in doomed if e.owner.scope in _SHARED_SCOPES])
        transaction.erase(doomed)
        return len(data.entries)

    return transact(actor, decide)


def _hand_back(actor: Actor, transaction: Transaction, data: UserData, entry: Entry) -> bool:
    """Restore another user's version of a shared memory that this user had rewritten."""
    versions = data.versions.get(entry.address, []) if entry.owner.scope in _SHARED_SCOPES else []
    others = [old for old in versions if not data.includes(old.record)]
    if not others:
        return False
    record = others[-1].record.model_copy(update={"scope": entry.owner.scope})
    (embedding,) = actor.services.embed([record])
    transaction.depend_on(entry)
    transaction.put(Entry(entry.owner, record, embedding, version=others[-1].number))
    transaction.changes.erased_versions += [old for old in versions if old not in others[:-1]]
    return True
