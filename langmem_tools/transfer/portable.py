"""A memory with all that travels with it, and the fields that an export gives it: format 1."""

from dataclasses import dataclass, field
from typing import Any

from langmem_tools.domain.entry import Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import ids_of
from langmem_tools.engine.caller import Caller
from langmem_tools.models import SCOPES, MemoryRecord
from langmem_tools.storage import Session
from langmem_tools.transfer.turns import Ledgers, PortableTurn

FORMAT = 1
# Every exported memory carries the format, so that exports can be split and concatenated.
FORMAT_KEY = "langmem_tools"


@dataclass(frozen=True)
class Portable:
    record: MemoryRecord
    # The ids of its owner, such as `user_id` and `workspace_id`.
    ids: dict[str, str]
    history: list[MemoryRecord] = field(default_factory=list)
    turn: PortableTurn | None = None

    def to_json(self) -> dict[str, Any]:
        fields = {
            **self.record.model_dump(mode="json"),
            **self.ids,
            "history": [version.model_dump(mode="json") for version in self.history],
        }
        if self.turn:
            fields["turn"] = self.turn._asdict()
        return fields | {FORMAT_KEY: FORMAT}


def snapshot(caller: Caller, *, history: bool, everywhere: bool = False) -> list[Portable]:
    """What the caller sees at one moment, oldest first; with `everywhere`, all they wrote too."""
    now = caller.runtime.now()
    with caller.runtime.session() as session:
        session.lock()
        found = [
            (some.entries[slot], some.table.record(slot))
            for some in caller.select(session, Filter(), now)
            for slot in some.mask.nonzero()[0].tolist()
        ]
        if everywhere:
            found += _written_elsewhere(caller, session)
        versions = _histories(session, [entry for entry, _ in found]) if history else {}
        ledgers = Ledgers(session)
        memories = [
            Portable(
                record,
                ids_of(entry.owner),
                versions.get((entry.owner, record.id), []),
                ledgers.describe(entry),
            )
            for entry, record in found
        ]
    return sorted(memories, key=lambda memory: memory.record.created_at)


def _written_elsewhere(caller: Caller, session: Session) -> list[tuple[Entry, MemoryRecord]]:
    identity, now = caller.identity, caller.runtime.now()
    written = session.written_by(identity.tenant, identity.user)
    # Other scopes are an adapter's, such as the namespaces of a LangGraph store.
    owners = {one.owner for _, one in written if one and one.owner.scope in SCOPES}
    owners -= set(identity.owners.values())
    return [
        (shelf.entries[slot], shelf.record(slot))
        for shelf in session.shelves(sorted(owners))
        for slot in shelf.live(now).nonzero()[0].tolist()
        if shelf.entries[slot].record.created_by == identity.user
    ]


def _histories(
    session: Session, entries: list[Entry]
) -> dict[tuple[Owner, str], list[MemoryRecord]]:
    revised: dict[Owner, list[str]] = {}
    for entry in entries:
        if entry.version:
            revised.setdefault(entry.owner, []).append(entry.record.id)
    histories: dict[tuple[Owner, str], list[MemoryRecord]] = {}
    for owner, ids in revised.items():
        for version in session.versions(owner, ids):
            histories.setdefault((owner, version.record.id), []).append(version.record)
    return histories
