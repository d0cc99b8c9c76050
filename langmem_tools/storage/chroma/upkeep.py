"""Work on every row of a store: re-embedding, repair, and the upgrade of an older format.

Each can be killed at any point and run again.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.validation import fold
from langmem_tools.embedding import Embedder
from langmem_tools.language.due import PLANNED_TYPES, find_due
from langmem_tools.models import SCOPES
from langmem_tools.progress import progress
from langmem_tools.storage.chroma.backend import Backend, Row, Rows, batches
from langmem_tools.storage.chroma.cache import ChromaCache, ChromaWriter
from langmem_tools.storage.chroma.rows import OWNER, PARENT, index_fields, manifest_row
from langmem_tools.storage.codec import (
    DamagedError,
    RepairReport,
    RowToCheck,
    find_damage,
    owner_key_of,
)
from langmem_tools.storage.manifest import FORMAT, MANIFEST_ID

_PAGE = 500


@dataclass
class ChromaUpkeep:
    """The caller holds the writer's lock."""

    backend: Backend
    cache: ChromaCache
    writer: ChromaWriter

    def reembed(self, embedder: Embedder) -> int:
        """Write new vectors beside the old, switch over in one write, then drop the old."""
        self.cache.refresh_manifest()
        old = self.cache.manifest
        row_ids: list[str] = []
        for rows in self._pages("Re-embedding"):
            memories = {row_id: row for row_id, row in rows.items() if OWNER in row}
            self._embed(memories, embedder, old.spare_field)
            row_ids += memories

        switched = manifest_row(old.switched_to(embedder.signature()), self.backend.dimension)
        # A server's index still holds the old vectors, so it is not used until it has the new.
        self._write_manifest(switched | {"indexed": 0} if "indexed" in switched else switched)
        for batch in batches(row_ids, self.backend.batch_size):
            if switched.get("indexed"):
                self._index_again(batch)
            self.backend.update({row_id: {old.embedding_field: None} for row_id in batch})
        self._write_manifest(switched)
        return len(row_ids)

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        self.cache.refresh_manifest()
        report = find_damage(self._rows_to_check())
        if dry_run:
            return report
        manifest, backend = self.cache.manifest, self.backend
        if report.reembedded:
            manifest.check_embedder(embedder)
        for batch in batches(report.reembedded, backend.batch_size):
            self._embed(backend.get(batch), embedder, manifest.embedding_field)
        for batch in batches(report.set_aside, backend.batch_size):
            # Without these fields no read finds a row, but erasing its author still does.
            backend.update({id: {OWNER: None, PARENT: None} for id in batch})
        self.writer.reset(sorted({owner_key_of(id) for id in backend.all_ids() if "." in id}))
        return report

    def upgrade(self) -> None:
        """Older rows are read as they are, so little but the format's number changes."""
        self.cache.refresh_manifest()
        # First, so that from here on an older release leaves the folder alone.
        self.backend.mark_format()
        if self.cache.manifest.format == 1:
            self._add_due_dates()
        if self.cache.codec.is_indexed:
            self._derive_keys_again()
        upgraded = replace(self.cache.manifest, format=FORMAT)
        self.backend.put({MANIFEST_ID: upgraded.to_row()})
        self.cache.clear()
        self.cache.refresh_manifest()

    def _pages(self, label: str) -> Iterator[dict[str, Row]]:
        ids = self.backend.all_ids()
        with progress(label, len(ids), "rows") as advance:
            for batch in batches(ids, min(_PAGE, self.backend.batch_size)):
                yield self.backend.get(batch)
                advance(len(batch))

    def _embed(self, rows: Rows, embedder: Embedder, field: str) -> None:
        if not rows:
            return
        codec = self.cache.codec
        records = [codec.payload(row_id, row).record for row_id, row in rows.items()]
        changes = {
            row_id: {field: codec.seal_embedding(row_id, embedding)}
            for row_id, embedding in zip(rows, embedder.embed_stored(records), strict=True)
        }
        for row_id, change in changes.items():
            self.backend.check_size(rows[row_id] | change)
        self.backend.update(changes)

    def _index_again(self, row_ids: list[str]) -> None:
        rows = self.backend.get(row_ids)
        entries = {id: self.cache.codec.entry(id, row) for id, row in rows.items()}
        self.backend.put({id: index_fields(owner_key_of(id), e) for id, e in entries.items()})

    def _write_manifest(self, row: Row) -> None:
        self.backend.put({MANIFEST_ID: row})
        self.cache.follow_manifest(row)

    def _rows_to_check(self) -> Iterator[RowToCheck]:
        codec = self.cache.codec
        for rows in self._pages("Checking"):
            for id, row in rows.items():
                read_text = partial(codec.payload, id, row)
                if PARENT in row:
                    yield RowToCheck(id, read_text)
                elif OWNER in row:
                    yield RowToCheck(id, read_text, partial(codec.embedding, id, row))

    def _derive_keys_again(self) -> None:
        """Releases differ in how they split a text into the terms of a server's index."""
        for rows in self._pages("Upgrading"):
            changed = {}
            for row_id, entry in self._readable(rows).items():
                keys = index_fields(owner_key_of(row_id), entry)["keys"]
                if set(keys) != set(rows[row_id].get("keys", ())):
                    changed[row_id] = {"keys": keys}
            if changed:
                self.backend.update(changed)

    def _readable(self, rows: Rows) -> dict[str, Entry]:
        """The entries among these rows. A damaged one is left for `repair`."""
        entries = {}
        for row_id, row in rows.items():
            with suppress(DamagedError):
                if OWNER in row:
                    entries[row_id] = self.cache.codec.entry(row_id, row)
        return entries

    def _add_due_dates(self) -> None:
        """Format 1 did not read the times that memories name."""
        codec = self.cache.codec
        for rows in self._pages("Upgrading"):
            entries = self._readable(rows).items()
            dated = {row_id: new for row_id, entry in entries if (new := _with_due_date(entry))}
            self.writer.put(dict(map(codec.entry_row, dated.values())), dated)


def _with_due_date(entry: Entry) -> Entry | None:
    """None if it names no coming time, or if an earlier run has given it a revision."""
    if entry.revision or entry.turn or entry.owner.scope not in SCOPES:
        return None
    record = entry.record
    due = find_due(record.content, record.valid_from, planned=fold(record.type) in PLANNED_TYPES)
    if due is None:
        return None
    lapses_at = None if entry.is_protected else due.over
    return replace(entry.changed(due_at=due.at), lapses_at=lapses_at, revision="migrated")
