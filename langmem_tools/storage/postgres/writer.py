"""The statements that change a store: one write, and the work on every row.

Each runs in one transaction, whose locks the store has already taken.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from langmem_tools.domain.entry import Address, Entry, Owner
from langmem_tools.embedding import Embedder
from langmem_tools.progress import progress
from langmem_tools.storage.codec import DamagedError, RepairReport, RowToCheck, find_damage
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.postgres.connection import PostgresConnection, Row
from langmem_tools.storage.postgres.rows import ENTRIES, ENTRY, PostgresCodec, halfvec, plain_values
from langmem_tools.storage.postgres.schema import write_manifest
from langmem_tools.storage.protocol import Changes

_PAGE = 500

_AMONG_KEYS = "(owner, id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))"
_INDEX_EARLIER_ROWS = """
    WITH earlier AS (
        UPDATE {schema}.memories SET in_graph = true WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM {schema}.memories
            WHERE owner = %(owner)s AND NOT in_graph AND embedding IS NOT NULL LIMIT %(count)s
        )) RETURNING owner, id, embedding
    ), further_windows AS (
        UPDATE {schema}.windows SET in_graph = true
        WHERE owner = %(owner)s AND id = ANY(ARRAY(SELECT id FROM earlier))
    )
    INSERT INTO {schema}.windows SELECT owner, id, 0, true, embedding FROM earlier
"""
# Columns, with the types in which COPY sends them.
_WINDOW_COLUMNS = {
    "owner": "text",
    "id": "text",
    "number": "int4",
    "in_graph": "bool",
    "embedding": "bytea",
}
_USE_COLUMNS = {
    "owner": "text",
    "id": "text",
    "access_count": "int8",
    "last_accessed_at": "timestamptz",
}


class PostgresWriter:
    def __init__(
        self,
        connection: PostgresConnection,
        codec: PostgresCodec,
        sizes: Mapping[str, int],
        indexed_owner: int,
    ) -> None:
        """`sizes` says how many memories each owner has, by its key."""
        self._connection, self._codec = connection, codec
        self._indexed_owner = indexed_owner
        self._sizes = Counter(sizes)
        # By key. An owner that has only lost rows is None, since its name is stored already.
        self._changed: dict[str, Owner | None] = {}
        # How many of each owner's new rows have entered the vector index.
        self._newly_indexed: Counter[str] = Counter()

    def apply(self, changes: Changes, absent: Collection[Address]) -> None:
        self._change_ledgers(changes)
        erased = {*map(self._codec.primary_key, changes.erased), *self._erase_authors(changes)}
        self._change_versions(changes)
        self.erase(erased - set(map(self._codec.primary_key, changes.puts)))
        self.put(changes.puts.values(), absent)
        self._index_earlier_rows()

    def erase(self, keys: Collection[Row]) -> None:
        """Delete memories with their history."""
        self._connection.for_all(f"DELETE FROM {{schema}}.versions WHERE {_AMONG_KEYS}", keys)
        self._delete_memories(keys)

    def put(self, entries: Collection[Entry], absent: Collection[Address] = ()) -> None:
        """A changed memory is a new row, so that a cache finds it after those that it has seen.

        The `absent` are known to have no old row.
        """
        codec, addresses = self._codec, (entry.address for entry in entries)
        self._delete_memories([codec.primary_key(one) for one in addresses if one not in absent])
        memories: list[Row] = []
        windows: list[Row] = []
        uses: list[Row] = []
        for entry in entries:
            owner, id = codec.primary_key(entry.address)
            in_graph = not codec.is_sealed and self._sizes[owner] >= self._indexed_owner
            self._sizes[owner] += 1
            self._newly_indexed[owner] += in_graph
            self._changed[owner] = entry.owner
            memories.append(codec.entry_row(entry, in_graph=in_graph))
            if not codec.is_sealed:
                # The first vector is in the memory's own row, and comes here only to be indexed.
                for number, vector in enumerate(entry.embedding.vectors):
                    if number or in_graph:
                        windows.append((owner, id, number, in_graph, halfvec(vector)))
            if entry.record.access_count or entry.record.last_accessed_at:
                uses.append((owner, id, entry.record.access_count, entry.record.last_accessed_at))
        self._copy("memories", codec.columns, memories)
        self._copy("windows", _WINDOW_COLUMNS, windows)
        self._copy("uses", _USE_COLUMNS, uses)

    def commit(self) -> None:
        """Give each changed owner its size and a new revision, and commit."""
        self._connection.for_all(
            "INSERT INTO {schema}.owners SELECT * FROM unnest(%s::text[], %s::text[], %s::int[]) "
            "ON CONFLICT (owner) DO UPDATE SET size = excluded.size, revision = DEFAULT",
            [
                (key, self._codec.seal_json(key, owner), self._sizes[key])
                for key, owner in self._changed.items()
            ],
        )
        emptied = [(key,) for key in self._changed if self._sizes[key] <= 0]
        self._connection.for_all("DELETE FROM {schema}.owners WHERE owner = ANY(%s)", emptied)
        self._connection.commit()

    def _change_ledgers(self, changes: Changes) -> None:
        erased = [(key,) for key in changes.erased_ledgers]
        self._connection.for_all("DELETE FROM {schema}.ledgers WHERE key = ANY(%s)", erased)
        self._connection.for_all(
            "INSERT INTO {schema}.ledgers SELECT * FROM unnest(%s::text[], %s::int[], %s::text[]) "
            "ON CONFLICT (key, position) DO UPDATE SET payload = excluded.payload",
            [
                (key, position, self._codec.seal_json(f"{key}.{position}", values))
                for key, position, values in changes.appends
                if values
            ],
        )

    def _erase_authors(self, changes: Changes) -> list[Row]:
        """Delete their versions and unreadable rows, and return the keys of their memories."""
        authors = [(self._codec.author_key(*author),) for author in changes.erased_authors]
        run = self._connection.for_all
        run("DELETE FROM {schema}.versions WHERE author = ANY(%s)", authors)
        run("DELETE FROM {schema}.set_aside WHERE author = ANY(%s)", authors)
        return run("SELECT owner, id FROM {schema}.memories WHERE author = ANY(%s)", authors)

    def _change_versions(self, changes: Changes) -> None:
        self._connection.for_all(
            "INSERT INTO {schema}.versions SELECT * FROM unnest("
            "%s::text[], %s::text[], %s::text[], %s::text[], %s::text[]) ON CONFLICT DO NOTHING",
            list(map(self._codec.version_row, changes.versions)),
        )
        self._connection.for_all(
            "DELETE FROM {schema}.versions WHERE (owner, id, version_id) IN "
            "(SELECT * FROM unnest(%s::text[], %s::text[], %s::text[]))",
            list(map(self._codec.version_key, changes.erased_versions)),
        )

    def _index_earlier_rows(self) -> None:
        """For each new row in the vector index, add one from when its owner was too small for it.

        Every search scans those until they are in. Adding all at once would stall one write.
        """
        for owner, count in self._newly_indexed.items():
            if count:
                self._connection.rows(_INDEX_EARLIER_ROWS, {"owner": owner, "count": count})

    def _delete_memories(self, keys: Collection[Row]) -> None:
        delete = f"DELETE FROM {{schema}}.memories WHERE {_AMONG_KEYS} RETURNING owner"
        for (owner,) in self._connection.for_all(delete, keys):
            self._sizes[owner] -= 1
            self._changed.setdefault(owner, None)

    def _copy(self, table: str, columns: Mapping[str, str], rows: Sequence[Row]) -> None:
        if not rows:
            return
        statement = f"COPY {{schema}}.{table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
        with self._connection.cursor().copy(self._connection.qualified(statement)) as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)


@dataclass
class PostgresUpkeep:
    """Work on every row, for a connection that holds the lock on the whole store."""

    connection: PostgresConnection
    codec: PostgresCodec
    manifest: Manifest
    indexed_owner: int

    def reembed(self, embedder: Embedder) -> int:
        writer, count = self._writer(), 0
        for rows in self._pages_of_memories("Re-embedding"):
            self._embed(writer, rows, embedder)
            count += len(rows)
        write_manifest(self.connection, self.manifest.switched_to(embedder.signature()))
        writer.commit()
        return count

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        report = find_damage(self._rows_to_check())
        if dry_run:
            return report
        for row_id in report.set_aside:
            self._set_aside(*row_id.split(".", 2))
        # Counted afresh, since rows may also have been deleted by hand.
        self.connection.rows(
            "UPDATE {schema}.owners o SET size = "
            "(SELECT count(*) FROM {schema}.memories WHERE owner = o.owner);"
            "DELETE FROM {schema}.owners WHERE size = 0"
        )
        writer = self._writer()
        if keys := [row_id.split(".", 1) for row_id in report.reembedded]:
            self.manifest.check_embedder(embedder)
            select = f"SELECT {ENTRY} FROM {ENTRIES} WHERE {_AMONG_KEYS} ORDER BY owner, m.sequence"
            self._embed(writer, self.connection.for_all(select, keys), embedder)
        # This starts a new generation, which makes every process drop its cache.
        write_manifest(self.connection, self.manifest)
        writer.commit()
        return report

    def derive_columns_again(self) -> None:
        """Releases differ in how they split a text into terms, and in what ends with its date."""
        select = f"SELECT {ENTRY}, keys, ends_at FROM {ENTRIES}"
        for rows in self._pages("memories", select, "Upgrading"):
            changed = []
            for *row, keys, ends_at in rows:
                # A damaged row is left for `repair`.
                with suppress(DamagedError):
                    new = plain_values(row[0], self.codec.entry(tuple(row)))
                    if (set(new["keys"]), new["ends_at"]) != (set(keys or ()), ends_at):
                        changed.append((new["keys"], new["term_count"], new["ends_at"], *row[:2]))
            for values in changed:
                self.connection.rows(
                    "UPDATE {schema}.memories SET keys = %s::bigint[], term_count = %s, "
                    "ends_at = %s WHERE owner = %s AND id = %s",
                    values,
                )

    def _rows_to_check(self) -> Iterator[RowToCheck]:
        codec = self.codec
        for rows in self._pages_of_memories("Checking"):
            for row in rows:
                readers = partial(codec.payload, row), partial(codec.embedding, row)
                yield RowToCheck(".".join(row[:2]), *readers)
        select = "SELECT owner, id, version_id, payload FROM {schema}.versions"
        for rows in self._pages("versions", select, "Checking history"):
            for row in rows:
                yield RowToCheck(".".join(row[:3]), partial(codec.version, row))

    def _set_aside(self, owner: str, id: str, version_id: str = "") -> None:
        table, version = ("versions", "version_id") if version_id else ("memories", "''")
        self.connection.rows(
            f"WITH moved AS (DELETE FROM {{schema}}.{table} "
            f"WHERE owner = %s AND id = %s AND {version} = %s "
            f"RETURNING owner, id, {version}, author, payload) "
            "INSERT INTO {schema}.set_aside SELECT * FROM moved",
            [owner, id, version_id],
        )

    def _embed(self, writer: PostgresWriter, rows: list[Row], embedder: Embedder) -> None:
        embeddings = embedder.embed_stored([self.codec.payload(row).record for row in rows])
        writer.put(list(map(self.codec.entry, rows, embeddings)))

    def _writer(self) -> PostgresWriter:
        sizes = self.connection.rows("SELECT owner, size FROM {schema}.owners")
        return PostgresWriter(self.connection, self.codec, dict(sizes), self.indexed_owner)

    def _pages_of_memories(self, label: str) -> Iterator[list[Row]]:
        select = f"SELECT {ENTRY} FROM {ENTRIES} ORDER BY owner, m.sequence"
        return self._pages("memories", select, label)

    def _pages(self, table: str, select: str, label: str) -> Iterator[list[Row]]:
        """The rows as they were at the start, whatever is written meanwhile."""
        run = self.connection.rows
        ((total,),) = run(f"SELECT count(*) FROM {{schema}}.{table}")
        run(f"DECLARE pages CURSOR FOR {select}")
        with progress(label, total, "rows") as advance:
            # The empty parameters ask for the rows in binary.
            while rows := run(f"FETCH {_PAGE} FROM pages", []):
                yield rows
                advance(len(rows))
        run("CLOSE pages")
