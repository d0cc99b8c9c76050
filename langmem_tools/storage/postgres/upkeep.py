"""Work on every row of a store, each in one transaction: moving to another embedder, and repair."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from langmem_tools.embedding import Embedder
from langmem_tools.errors import StoreError
from langmem_tools.models import MemoryRecord
from langmem_tools.progress import progress
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.postgres.pool import Connection, Row
from langmem_tools.storage.postgres.rows import ENTRIES, ENTRY, Codec
from langmem_tools.storage.postgres.schema import write_manifest
from langmem_tools.storage.postgres.writer import Writer
from langmem_tools.storage.protocol import RepairReport

_MEMORIES = f"SELECT {ENTRY} FROM {ENTRIES} ORDER BY owner, m.sequence"
_VERSIONS = "SELECT owner, id, version_id, payload FROM {schema}.versions"


@dataclass
class Upkeep:
    """For a connection that holds the lock on the whole store."""

    connection: Connection
    codec: Codec
    manifest: Manifest
    large_owner: int

    def reembed(self, embedder: Embedder) -> int:
        writer, count = self._writer(), 0
        for rows in self._pages(_MEMORIES, "Re-embedding"):
            self._embed(writer, rows, embedder)
            count += len(rows)
        write_manifest(self.connection, self.manifest.switched_to(embedder.signature()))
        writer.commit()
        return count

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        memories = versions = 0
        unreadable: list[Row] = []
        unembedded: list[Row] = []
        for row in chain.from_iterable(self._pages(_MEMORIES, "Checking")):
            if not _can_read(self._record, row):
                unreadable.append(row[:2])
                continue
            memories += 1
            if not _can_read(self.codec.embedding, row):
                unembedded.append(row)
        for rows in self._pages(_VERSIONS, "Checking history"):
            lost = [row[:3] for row in rows if not _can_read(self.codec.version, row)]
            versions += len(rows) - len(lost)
            unreadable += lost
        if not dry_run:
            self._mend(unreadable, unembedded, embedder)
        reembedded = [".".join(row[:2]) for row in unembedded]
        return RepairReport(memories, versions, reembedded, list(map(".".join, unreadable)))

    def _mend(self, unreadable: list[Row], unembedded: list[Row], embedder: Embedder) -> None:
        for key in unreadable:
            table, version = ("versions", "version_id") if len(key) == 3 else ("memories", "''")
            self.connection.rows(
                f"WITH moved AS (DELETE FROM {{schema}}.{table} "
                f"WHERE owner = %s AND id = %s AND {version} = %s "
                f"RETURNING owner, id, {version}, author, payload) "
                "INSERT INTO {schema}.set_aside SELECT * FROM moved",
                [*key, ""][:3],
            )
        # Counted afresh, since rows may also have been deleted by hand.
        self.connection.rows(
            "UPDATE {schema}.owners o SET size = "
            "(SELECT count(*) FROM {schema}.memories WHERE owner = o.owner);"
            "DELETE FROM {schema}.owners WHERE size = 0"
        )
        writer = self._writer()
        if unembedded:
            self.manifest.check_embedder(embedder)
            self._embed(writer, unembedded, embedder)
        # The new generation makes every process drop what it holds.
        write_manifest(self.connection, self.manifest)
        writer.commit()

    def _writer(self) -> Writer:
        sizes = self.connection.rows("SELECT owner, size FROM {schema}.owners")
        return Writer(self.connection, self.codec, dict(sizes), self.large_owner)

    def _pages(self, select: str, label: str) -> Iterator[list[Row]]:
        """A cursor's rows, which are those of the moment when it was opened."""
        run = self.connection.rows
        ((total,),) = run(f"SELECT count(*) FROM ({select.partition(' ORDER')[0]}) counted")
        run(f"DECLARE pages CURSOR FOR {select}")
        with progress(label, total, "rows") as advance:
            while rows := run("FETCH 500 FROM pages", []):
                yield rows
                advance(len(rows))
        run("CLOSE pages")

    def _embed(self, writer: Writer, rows: list[Row], embedder: Embedder) -> None:
        embeddings = embedder.embed_stored(list(map(self._record, rows)))
        writer.put(list(map(self.codec.entry, rows, embeddings)))

    def _record(self, row: Row) -> MemoryRecord:
        return self.codec.payload(".".join(row[:2]), row[2]).record


def _can_read(read: Callable[[Row], object], row: Row) -> bool:
    try:
        read(row)
    except StoreError:
        return False
    return True
