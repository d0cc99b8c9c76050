"""Work on every row of a store: moving to another embedder, and repair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from langmem_tools.domain.entry import Embedding, Signature
from langmem_tools.errors import StoreError
from langmem_tools.models import MemoryRecord
from langmem_tools.storage.backend import Row, batches
from langmem_tools.storage.codec import shelf_of
from langmem_tools.storage.manifest import MANIFEST_ID
from langmem_tools.storage.session import Session
from langmem_tools.storage.store import Store

Embed = Callable[[Sequence[MemoryRecord]], list[Embedding]]


@dataclass(frozen=True)
class RepairReport:
    """What a repair found. The ids are those of rows in the Chroma collection."""

    memories: int
    versions: int
    # Memories whose vectors were damaged, and are made again from the text.
    reembedded: list[str]
    # Rows whose text cannot be read. They are kept, but out of the way of every other call.
    set_aside: list[str]


def reembed(store: Store, embed: Embed, signature: Signature) -> int:
    """Write new vectors beside the old, switch over in one write, then drop the old."""
    old, new = store.manifest.embedding_field, store.manifest.spare_field
    done: list[str] = []
    for rows in _pages(store, "Re-embedding"):
        memories = {row_id: row for row_id, row in rows.items() if "shelf" in row}
        _write_embeddings(store, memories, embed, new)
        done += memories
    manifest = store.manifest.switched_to(signature)
    store.backend.put({MANIFEST_ID: manifest.to_row()})
    store.adopt(manifest)
    for batch in batches(done, store.backend.batch_size):
        store.backend.update({row_id: {old: None} for row_id in batch})
    return len(done)


def repair(store: Store, session: Session, embed: Embed, *, dry_run: bool) -> RepairReport:
    memories = versions = 0
    unreadable: list[str] = []
    unembedded: dict[str, Row] = {}
    shelves: set[str] = set()
    for rows in _pages(store, "Checking"):
        for row_id, row in rows.items():
            if "shelf" not in row and "parent" not in row:
                continue
            shelves.add(shelf_of(row_id))
            if not _can_read(store.codec.payload, row_id, row):
                unreadable.append(row_id)
            elif "parent" in row:
                versions += 1
            else:
                memories += 1
                if not _can_read(store.codec.embedding, row_id, row):
                    unembedded[row_id] = row
    if not dry_run:
        size = store.backend.batch_size
        for batch in batches(list(unembedded), size):
            rows = {row_id: unembedded[row_id] for row_id in batch}
            _write_embeddings(store, rows, embed, store.manifest.embedding_field)
        for batch in batches(unreadable, size):
            store.backend.update({id: {"shelf": None, "parent": None} for id in batch})
        session.reset(sorted(shelves))
    return RepairReport(memories, versions, list(unembedded), unreadable)


def _pages(store: Store, label: str) -> Iterator[dict[str, Row]]:
    ids = store.backend.all_ids()
    with tqdm(total=len(ids), desc=label, unit=" rows", delay=2, leave=False) as progress:
        for batch in batches(ids, min(500, store.backend.batch_size)):
            yield store.backend.get(batch)
            progress.update(len(batch))


def _write_embeddings(store: Store, rows: dict[str, Row], embed: Embed, field: str) -> None:
    if not rows:
        return
    embeddings = embed([store.codec.payload(row_id, row).record for row_id, row in rows.items()])
    changes = {
        row_id: {field: store.codec.seal_embedding(row_id, embedding)}
        for row_id, embedding in zip(rows, embeddings, strict=True)
    }
    for row_id, change in changes.items():
        store.backend.check(rows[row_id] | change)
    store.backend.update(changes)


def _can_read(read: Callable[[str, Row], object], row_id: str, row: Row) -> bool:
    try:
        read(row_id, row)
    except StoreError:
        return False
    return True
