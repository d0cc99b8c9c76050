"""A memory with all that travels with it, and the fields that an export gives it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langmem_tools.domain.entry import ITEMS_SCOPE, Address, Entry, Links, Owner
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
from langmem_tools.storage import Store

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
            **self.record.model_dump(mode="json"),
            **self.ids,
            "history": [version.model_dump(mode="json") for version in self.history],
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


def snapshot(actor: Actor, *, history: bool, everywhere: bool = False) -> list[Portable]:
    store, now, visible = actor.store, actor.now(), actor.owners()
    entries = store.select(visible, Filter(now=now))[::-1]
    if everywhere:
        # Other scopes are not of memories, but of key-value items.
        written = (entry for entry in erasure.written_by(actor) if entry.owner.scope in SCOPES)
        entries += [entry for entry in written if entry.owner not in visible][::-1]
    versions = _histories(store, entries) if history else {}
    return _exported(actor, entries, versions)


def user_snapshot(actor: Actor, data: UserData) -> tuple[list[Portable], list[Item]]:
    histories = {
        address: [old.record for old in versions if data.includes(old.record)]
        for address, versions in data.versions.items()
    }
    oldest_first, strays = data.entries[::-1], data.versions_elsewhere()
    items = [entry for entry in oldest_first if entry.owner.scope == ITEMS_SCOPE]
    memories = _exported(actor, [e for e in oldest_first if e.owner.scope in SCOPES], histories)
    # Someone else has rewritten these since, so each stands alone, as a memory that has ended.
    for old in strays:
        ended = {"id": old.full_id, "valid_until": old.record.valid_until or old.record.updated_at}
        memories.append(Portable(old.record.model_copy(update=ended), ids_of(old.owner)))
    others = [
        *(item.address for item in items),
        *(Address(old.owner, old.full_id) for old in strays),
    ]
    audit.report(actor, (("exported", address) for address in others))
    return memories, list(map(Item, items))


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


def _histories(store: Store, entries: list[Entry]) -> dict[Address, list[MemoryRecord]]:
    revised: dict[Owner, list[str]] = {}
    for entry in entries:
        if entry.version:
            revised.setdefault(entry.owner, []).append(entry.record.id)
    histories: dict[Address, list[MemoryRecord]] = {}
    for owner, ids in revised.items():
        for version in store.history(owner, ids):
            histories.setdefault(version.address, []).append(version.record)
    return histories
