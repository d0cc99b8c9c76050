"""Brings a collection up to the present format. It can be killed anywhere and run again."""

from dataclasses import replace

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.validation import fold
from langmem_tools.errors import StoreError
from langmem_tools.language.due import PLANNED_TYPES, find_due
from langmem_tools.models import SCOPES
from langmem_tools.storage.chroma.database import Database
from langmem_tools.storage.chroma.rows import OWNER
from langmem_tools.storage.chroma.upkeep import pages
from langmem_tools.storage.manifest import FORMAT, MANIFEST_ID


def migrate(database: Database) -> None:
    """Older rows are read as they are, so little but the format's number changes."""
    # First, so that from here on an older release leaves the folder alone.
    database.collection.mark_format()
    if database.manifest.format == 1:
        _add_due_dates(database)
    manifest = replace(database.manifest, format=FORMAT)
    database.collection.put({MANIFEST_ID: manifest.to_row()})
    database.get()


def _add_due_dates(database: Database) -> None:
    for rows in pages(database, "Upgrading"):
        dated = {}
        for row_id, row in rows.items():
            try:
                if OWNER in row and (entry := _dated(database.codec.entry(row_id, row))):
                    dated[row_id] = entry
            except StoreError:
                continue  # A damaged row is for `repair` to find.
        database.writer.put(dict(map(database.codec.entry_row, dated.values())), dated)


def _dated(entry: Entry) -> Entry | None:
    record, type = entry.record, fold(entry.record.type)
    if entry.revision or entry.turn or entry.owner.scope not in SCOPES:
        return None
    due = find_due(record.content, record.valid_from, planned=type in PLANNED_TYPES)
    if due is None:
        return None
    lapses_at = None if entry.is_protected else due.over
    return replace(entry.changed(due_at=due.at), lapses_at=lapses_at, revision="migrated")
