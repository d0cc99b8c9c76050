"""When a memory holds: ending it, bringing it back, and the ties that make others follow."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, tzinfo

from langmem_tools.domain.entry import Address, Entry, Links
from langmem_tools.domain.validation import fold
from langmem_tools.engine.transaction import Transaction
from langmem_tools.language.due import PLANNED_TYPES, Due, find_due
from langmem_tools.models import MemoryRecord


def due_in(record: MemoryRecord, zone: tzinfo) -> Due | None:
    """The coming time that a memory's text names, counted from when it was last said."""
    said_at = record.updated_at.astimezone(zone)
    due = find_due(record.content, said_at, planned=fold(record.type) in PLANNED_TYPES)
    return due and Due(due.at.astimezone(UTC), due.over and due.over.astimezone(UTC))


def with_due(entry: Entry, due: Due | None) -> Entry:
    lapses_at = None if due is None or entry.is_protected else due.over
    return replace(entry.changed(due_at=due and due.at), lapses_at=lapses_at)


def twins(transaction: Transaction, entry: Entry) -> list[Entry]:
    """The other memories that say what this one says."""
    first = transaction.get(Address(entry.owner, entry.fact_id)) if entry.links.restates else None
    found = [*filter(None, [first]), *transaction.lookup(entry.owner, "link", entry.fact_id)]
    return [e for e in found if e.fact_id == entry.fact_id and e.record.id != entry.record.id]


def end_twins(
    transaction: Transaction, entry: Entry, at: datetime, by: str | None, *, guessed: bool
) -> list[Entry]:
    """End a memory's restatements, but for those that are protected or had ended by then."""
    return [
        transaction.put(twin.ended(at, by, guessed=guessed))
        for twin in twins(transaction, entry)
        if not twin.has_ended(at) and not twin.is_protected
    ]


def told_to_end(transaction: Transaction, entry: Entry, at: datetime) -> Entry:
    """A memory as it is once someone ends it. The latest that may outdate it is its successor."""
    later = _followers(transaction, entry)
    latest = max(later, key=lambda one: one.record.valid_from, default=None)
    by = entry.record.superseded_by or (latest.record.id if latest else None)
    end_twins(transaction, entry, at, by, guessed=False)
    return entry.ended(at, by, guessed=False)


def brought_back(transaction: Transaction, entry: Entry) -> Entry:
    """A memory as it is once someone says that it still holds. Its twins come back with it."""
    others = twins(transaction, entry)
    ids = {one.record.id for one in (entry, *others)}
    for later in _followers(transaction, entry):
        doubted = tuple(id for id in later.links.may_outdate if id not in ids)
        transaction.put(replace(later, links=later.links._replace(may_outdate=doubted)))
    for twin in others:
        if twin.has_ended(transaction.now) and not twin.is_protected:
            transaction.put(_holding(transaction.latest(twin), transaction.now))
    return _holding(entry, transaction.now)


def untied(transaction: Transaction, entry: Entry) -> Entry:
    """A memory whose text is about to change, freed of its ties. Its twins stay each other's."""
    if not entry.links.restates and (others := twins(transaction, entry)):
        first = min(others, key=lambda twin: twin.record.valid_from)
        for twin in others:
            restates = None if twin is first else first.record.id
            transaction.put(replace(twin, links=twin.links._replace(restates=restates)))
    return replace(entry, links=Links(ending=entry.links.ending))


def erase(transaction: Transaction, entries: Iterable[Entry]) -> None:
    """Erase memories. What they had ended stays ended, and passes to their own successors."""
    doomed = {entry.address: transaction.depend_on(entry) for entry in entries}
    transaction.prefetch("link", doomed)
    transaction.erase(doomed.values())
    for owner, id in doomed:
        heir: str | None = id
        for _ in doomed:
            if heir and (gone := doomed.get(Address(owner, heir))):
                heir = gone.record.superseded_by
            else:
                break
        for earlier in transaction.lookup(owner, "link", id):
            if earlier.record.superseded_by == id:
                until = earlier.record.valid_until
                transaction.put(earlier.ended(until, heir, guessed=earlier.is_ended_by_guess))


def _followers(transaction: Transaction, entry: Entry) -> list[Entry]:
    linked = transaction.lookup(entry.owner, "link", entry.record.id)
    return [later for later in linked if entry.record.id in later.links.may_outdate]


def _holding(entry: Entry, now: datetime) -> Entry:
    lapses_at = entry.lapses_at if entry.lapses_at and entry.lapses_at > now else None
    return replace(entry.ended(None, None, guessed=False), lapses_at=lapses_at)
