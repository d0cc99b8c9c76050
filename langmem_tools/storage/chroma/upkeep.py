"""Work on every row of a store: moving to another embedder, and repair."""

from collections.abc import Callable, Iterator

from langmem_tools.embedding import Embedder
from langmem_tools.errors import StoreError
from langmem_tools.progress import progress
from langmem_tools.storage.chroma.collection import Row, batches
from langmem_tools.storage.chroma.database import Database
from langmem_tools.storage.chroma.rows import OWNER, index_fields, owner_key_of
from langmem_tools.storage.manifest import MANIFEST_ID
from langmem_tools.storage.protocol import RepairReport


def reembed(database: Database, embedder: Embedder) -> int:
    """Write new vectors beside the old, switch over in one write, then drop the old."""
    old, new = database.manifest.embedding_field, database.manifest.spare_field
    done: list[str] = []
    for rows in pages(database, "Re-embedding"):
        memories = {row_id: row for row_id, row in rows.items() if OWNER in row}
        _write_embeddings(database, memories, embedder, new)
        done += memories
    manifest = database.manifest.switched_to(embedder.signature())
    # A server's index holds the old vectors until the end, and is not used meanwhile.
    ready = database.manifest_row(manifest)
    _write_manifest(database, ready | {"indexed": 0} if "indexed" in ready else ready)
    collection, codec = database.collection, database.codec
    for batch in batches(done, collection.batch_size):
        if ready.get("indexed"):
            entries = {id: codec.entry(id, row) for id, row in collection.get(batch).items()}
            collection.put({id: index_fields(owner_key_of(id), e) for id, e in entries.items()})
        collection.update({row_id: {old: None} for row_id in batch})
    _write_manifest(database, ready)
    return len(done)


def repair(database: Database, embedder: Embedder, *, dry_run: bool) -> RepairReport:
    memories = versions = 0
    unreadable: list[str] = []
    unembedded: dict[str, Row] = {}
    owners: set[str] = set()
    for rows in pages(database, "Checking"):
        for row_id, row in rows.items():
            if OWNER not in row and "parent" not in row:
                continue
            owners.add(owner_key_of(row_id))
            if not _can_read(database.codec.payload, row_id, row):
                unreadable.append(row_id)
            elif "parent" in row:
                versions += 1
            else:
                memories += 1
                if not _can_read(database.codec.embedding, row_id, row):
                    unembedded[row_id] = row
    if not dry_run:
        if unembedded:
            database.manifest.check_embedder(embedder)
        size = database.collection.batch_size
        for batch in batches(list(unembedded), size):
            rows = {row_id: unembedded[row_id] for row_id in batch}
            _write_embeddings(database, rows, embedder, database.manifest.embedding_field)
        for batch in batches(unreadable, size):
            database.collection.update({id: {OWNER: None, "parent": None} for id in batch})
        database.writer.reset(sorted(owners))
    return RepairReport(memories, versions, list(unembedded), unreadable)


def _write_manifest(database: Database, row: Row) -> None:
    database.collection.put({MANIFEST_ID: row})
    database.adopt(row)


def pages(database: Database, label: str) -> Iterator[dict[str, Row]]:
    ids = database.collection.all_ids()
    with progress(label, len(ids), "rows") as advance:
        for batch in batches(ids, min(500, database.collection.batch_size)):
            yield database.collection.get(batch)
            advance(len(batch))


def _write_embeddings(
    database: Database, rows: dict[str, Row], embedder: Embedder, field: str
) -> None:
    if not rows:
        return
    embeddings = embedder.embed_stored(
        [database.codec.payload(*row).record for row in rows.items()]
    )
    changes = {
        row_id: {field: database.codec.seal_embedding(row_id, embedding)}
        for row_id, embedding in zip(rows, embeddings, strict=True)
    }
    for row_id, change in changes.items():
        database.collection.check(rows[row_id] | change)
    database.collection.update(changes)


def _can_read(read: Callable[[str, Row], object], row_id: str, row: Row) -> bool:
    try:
        read(row_id, row)
    except StoreError:
        return False
    return True
