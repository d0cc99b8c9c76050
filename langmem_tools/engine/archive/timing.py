"""When an imported memory holds, and what it is tied to."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, time, timedelta, tzinfo

from langmem_tools.domain.entry import Entry, Links
from langmem_tools.engine.archive.portable import Incoming
from langmem_tools.engine.validity import due_in, with_due
from langmem_tools.language.due import Due
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord

TIMES = ("valid_from", "valid_until", "due_at")


def times_set(
    row: Incoming, old: MemoryRecord, history: Callable[[], Iterable[MemoryRecord]]
) -> dict[str, datetime | None]:
    """The times that a row changes in a stored memory."""
    new = row.memory.record
    names = {n for n in TIMES if n in row.given and getattr(new, n) != getattr(old, n)}
    if row.is_export and new.id != old.id and new.content == old.content:
        # Two stores learnt the same thing, each in its own time.
        names.discard("valid_from")
    is_edit = row.by_hand and new.updated_at == old.updated_at
    if not new.valid_until and new.updated_at <= old.updated_at and not is_edit:
        # A copy from before a memory ended does not bring it back.
        names.discard("valid_until")
    for version in history() if names and row.by_hand else ():
        if version.updated_at == new.updated_at:
            # The file was exported as this version: only what differs from it was edited.
            names = {name for name in names if getattr(new, name) != getattr(version, name)}
    return {name: getattr(new, name) for name in names}


def settled(
    entry: Entry, old: Entry | None, row: Incoming, id_here: Callable[[str], str], zone: tzinfo
) -> Entry:
    """`entry` with the ties and the due time of its row, or else those that a save gives."""
    record, memory = entry.record, row.memory
    if "superseded_by" in row.given and record.valid_until == memory.record.valid_until:
        successor = record.valid_until and memory.record.superseded_by
        entry = entry.changed(superseded_by=id_here(successor) if successor else None)
    if old and _is_reworded_by_hand(old.record, row):
        return _reworded(entry, old.record, row, zone)
    if row.has_ties:
        twin = memory.links.restates and id_here(memory.links.restates)
        links = Links(tuple(map(id_here, memory.links.may_outdate)), twin, memory.links.ending)
        entry = replace(entry, links=links, lapses_at=memory.lapses_at)
    is_moved = record.due_at != (old and old.record.due_at)
    if is_moved and entry.lapses_at == (old and old.lapses_at) and (old or not row.has_ties):
        return with_due(entry, _due_at(record.due_at))
    # Without a date, nobody knows when its "tomorrow" was.
    if not (old or row.has_ties or entry.turn) and row.given & {"created_at", "updated_at"}:
        said = record.model_copy(update={"updated_at": record.valid_from})
        return with_due(entry, due_in(said, zone))
    return replace(entry, lapses_at=None) if entry.is_protected and old else entry


def _is_reworded_by_hand(old: MemoryRecord, row: Incoming) -> bool:
    new = row.memory.record
    is_engines = row.has_ties and (not row.by_hand or new.updated_at > old.updated_at)
    return not is_engines and restatement_key(new.content) != restatement_key(old.content)


def _reworded(entry: Entry, old: MemoryRecord, row: Incoming, zone: tzinfo) -> Entry:
    """As in an update, a new text holds from when it was written, and is tied to nothing."""
    record, stated = entry.record, set() if row.is_export else row.given
    entry = replace(entry, links=Links())
    if record.valid_from == old.valid_from and not (record.valid_until or "valid_from" in stated):
        entry = entry.changed(valid_from=record.updated_at)
    if record.due_at != old.due_at or "due_at" in stated:
        return with_due(entry, _due_at(record.due_at))
    return entry if entry.turn else with_due(entry, due_in(record, zone))


def _due_at(at: datetime | None) -> Due | None:
    """A plan for a whole day passes when that day does."""
    return Due(at, at + timedelta(days=at.time() == time.min)) if at else None
