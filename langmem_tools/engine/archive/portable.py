"""A memory with all that travels with it, and the fields that an export gives it."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from langmem_tools.domain import sharing
from langmem_tools.domain.entry import ITEMS_SCOPE, Address, Entry, Links, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import ids_of
from langmem_tools.domain.place import Place
from langmem_tools.engine import audit, erasure
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.archive.turns import Ledgers, PortableTurn
from langmem_tools.engine.items import Item
from langmem_tools.engine.transaction import Transaction
from langmem_tools.engine.user_data import UserData
from langmem_tools.models import SCOPES, MemoryRecord
from langmem_tools.storage.routing import check_reaches_all

FORMAT = 2
# Every exported memory carries the format, so that exports can be split and concatenated.
FORMAT_KEY = "langmem_tools"


@dataclass(frozen=True)
class Portable:
    record: MemoryRecord
    # The ids of its owner, such as `user_id` and `workspace_id`.
    ids: dict[str, str]
    history: list[MemoryRecord] = field(default_factory=list)
    turn: PortableTurn | None = None
    links: Links = field(default_factory=Links)
    lapses_at: datetime | None = None

    def to_json(self) -> dict[str, Any]:
        fields = {
            **_fields(self.record),
            **self.ids,
            "history": list(map(_fields, self.history)),
        }
        if self.turn:
            fields["turn"] = self.turn._asdict()
        if any(self.links):
            fields["links"] = {name: ids for name, ids in self.links._asdict().items() if ids}
        if self.lapses_at:
            fields["lapses_at"] = self.lapses_at.isoformat().replace("+00:00", "Z")
        return fields | {FORMAT_KEY: FORMAT}


@dataclass(frozen=True)
class Incoming:
    """A checked memory. Its record's id is empty unless the file gave one that can be kept."""

    place: Place
    memory: Portable
    given: frozenset[str]
    is_export: bool
    by_hand: bool
    # What makes it the same memory whatever its text has become, if anything does.
    origin: str | None
    # Whether a fault in it costs only itself, and not the import.
    skippable: bool = False
    # Whether its format holds validity and links, so that their absence means that it has none.
    has_ties: bool = False


class UserSnapshot(NamedTuple):
    memories: list[Portable]
    items: list[Item]
    # What the user has added to other people's memories, each with that memory's id.
    labels: list[dict[str, Any]]


def snapshot(actor: Actor, *, history: bool, everywhere: bool = False) -> list[Portable]:
    store, now, visible = actor.store, actor.now(), actor.owners()
    entries = store.select(visible, Filter(now=now))[::-1]
    if everywhere:
        check_reaches_all(actor.services.store)
        # Other scopes are not of memories, but of key-value items.
        written = (entry for entry in erasure.written_by(actor) if entry.owner.scope in SCOPES)
        # Where the user cannot read, they get only their own words.
        elsewhere = [entry for entry in written if entry.owner not in visible][::-1]
        entries += [replace(e, record=sharing.authors_words(e.record)) for e in elsewhere]
    versions = _histories(actor, entries) if history else {}
    return _exported(actor, entries, versions)


def user_snapshot(actor: Actor, data: UserData) -> UserSnapshot:
    def shown(old: Version) -> MemoryRecord:
        return data.shown(_as_exported(old), sharing.readers_of(old))

    histories = {
        address: [shown(old) for old in versions if data.includes(old)]
        for address, versions in data.versions.items()
    }
    oldest_first = [replace(e, record=data.shown(e.record, [e.owner])) for e in data.entries[::-1]]
    items = [entry for entry in oldest_first if entry.owner.scope == ITEMS_SCOPE]
    memories = _exported(actor, [e for e in oldest_first if e.owner.scope in SCOPES], histories)
    # Someone else has rewritten these since, so each stands alone, as a memory that has ended.
    for old in (strays := data.versions_elsewhere()):
        owner, record = sharing.readers_of(old)[0], shown(old)
        end = record.valid_until or record.updated_at
        ended = {"id": old.full_id, "scope": owner.scope, "valid_until": end}
        memories.append(Portable(record.model_copy(update=ended), ids_of(owner)))
    others = [
        *(item.address for item in items),
        *(Address(old.owner, old.full_id) for old in strays),
        *(entry.address for entry in data.labelled),
    ]
    audit.report(actor, (("exported", address) for address in others))
    return UserSnapshot(memories, list(map(Item, items)), _labels_elsewhere(data))


def _labels_elsewhere(data: UserData) -> list[dict[str, Any]]:
    versions = (old for some in data.versions.values() for old in some if not data.includes(old))
    found: list[dict[str, Any]] = []
    for record in [*(old.record for old in versions), *(entry.record for entry in data.labelled)]:
        labels = sharing.labels_by(record, data.user)
        # A label stays the same through many versions, which come one after another.
        if labels and (row := {"id": record.id, **labels}) not in found[-1:]:
            found.append(row)
    return found


def _fields(record: MemoryRecord) -> dict[str, Any]:
    return record.model_dump(mode="json", exclude=None if record.labelled_by else {"labelled_by"})


def _as_exported(old: Version) -> MemoryRecord:
    """A file cannot name a version's readers, so one from another team is marked as private."""
    is_from_elsewhere = sharing.as_reader(old.owner) not in sharing.readers_of(old)
    if is_from_elsewhere and old.record.scope == old.owner.scope:
        return old.record.model_copy(update={"scope": "user"})
    return old.record


def _exported(
    actor: Actor, entries: list[Entry], versions: dict[Address, list[MemoryRecord]]
) -> list[Portable]:
    audit.report(actor, (("exported", entry.address) for entry in entries))
    ledgers = Ledgers(Transaction(actor))
    return [
        Portable(
            e.copy_of_record(),
            ids_of(e.owner),
            versions.get(e.address, []),
            ledgers.describe(e),
            e.links,
            e.lapses_at,
        )
        for e in sorted(entries, key=lambda entry: entry.record.created_at)
    ]


def _histories(actor: Actor, entries: list[Entry]) -> dict[Address, list[MemoryRecord]]:
    revised: dict[Owner, list[str]] = {}
    for entry in entries:
        if entry.version:
            revised.setdefault(entry.owner, []).append(entry.record.id)
    histories: dict[Address, list[MemoryRecord]] = {}
    for owner, ids in revised.items():
        for old in actor.services.store.history(owner, ids):
            if sharing.may_read(actor.identity, old):
                histories.setdefault(old.address, []).append(_as_exported(old))
            elif old.record.created_by == actor.identity.user:
                own = sharing.authors_words(_as_exported(old))
                histories.setdefault(old.address, []).append(own)
    return histories
