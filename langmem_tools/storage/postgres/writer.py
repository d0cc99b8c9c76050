"""The statements of one write, for a transaction that holds its locks."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langmem_tools.domain.entry import Address, Entry, Owner
from langmem_tools.storage.changes import Changes
from langmem_tools.storage.postgres.pool import Connection, Row
from langmem_tools.storage.postgres.rows import Codec, halfvec, storable

_PAIRS = "(owner, id) IN (SELECT * FROM unnest(%s::text[], %s::text[]))"
_WINDOW = {
    "owner": "text",
    "id": "text",
    "number": "int4",
    "in_graph": "bool",
    "embedding": "bytea",
}
_USE = {"owner": "text", "id": "text", "access_count": "int8", "last_accessed_at": "timestamptz"}


class Writer:
    def __init__(
        self, connection: Connection, codec: Codec, sizes: Mapping[str, int], large_owner: int
    ) -> None:
        # A row takes milliseconds to enter the vector index, so an owner's first ones stay out
        # of it, and are always scanned.
        self._graph_from = large_owner * 0.4
        self._connection, self._codec = connection, codec
        self._sizes = Counter(sizes)
        self._changed: dict[str, Owner | None] = {}

    def apply(self, changes: Changes) -> None:
        codec, run = self._codec, self._connection.rows
        kept = set(map(self._key, changes.puts))
        if changes.erased_ledgers:
            run("DELETE FROM {schema}.ledgers WHERE key = ANY(%s)", [changes.erased_ledgers])
        self._for_all(
            "INSERT INTO {schema}.ledgers SELECT * FROM unnest(%s::text[], %s::int[], %s::text[]) "
            "ON CONFLICT (key, position) DO UPDATE SET payload = excluded.payload",
            [(k, at, codec.seal_json(new, f"{k}.{at}")) for k, at, new in changes.appends if new],
        )
        erased = set(map(self._key, changes.erased))
        if authors := [codec.author_key(*author) for author in changes.erased_authors]:
            erased.update(
                run("SELECT owner, id FROM {schema}.memories WHERE author = ANY(%s)", [authors])
            )
            run("DELETE FROM {schema}.versions WHERE author = ANY(%s)", [authors])
            run("DELETE FROM {schema}.set_aside WHERE author = ANY(%s)", [authors])
        self._for_all(
            "INSERT INTO {schema}.versions SELECT * FROM unnest("
            "%s::text[], %s::text[], %s::text[], %s::text[], %s::text[]) ON CONFLICT DO NOTHING",
            list(map(codec.version_row, changes.versions)),
        )
        self._for_all(
            "DELETE FROM {schema}.versions WHERE (owner, id, version_id) IN "
            "(SELECT * FROM unnest(%s::text[], %s::text[], %s::text[]))",
            list(map(codec.version_key, changes.erased_versions)),
        )
        self.erase(erased - kept)
        self.put(changes.puts.values())

    def erase(self, keys: Collection[Row]) -> None:
        self._for_all(f"DELETE FROM {{schema}}.versions WHERE {_PAIRS}", keys)
        self.remove(keys)

    def remove(self, keys: Collection[Row]) -> None:
        """Delete memories, and leave their history."""
        for (owner,) in self._for_all(
            f"DELETE FROM {{schema}}.memories WHERE {_PAIRS} RETURNING owner", keys
        ):
            self._sizes[owner] -= 1
            self._changed.setdefault(owner, None)

    def put(self, entries: Collection[Entry]) -> None:
        """A changed memory is a new row, so that a reader finds it after those that it has seen."""
        self.remove([self._key(entry.address) for entry in entries])
        memories: list[Row] = []
        windows: list[Row] = []
        uses: list[Row] = []
        for entry in entries:
            owner, id = self._key(entry.address)
            in_graph = not self._codec.is_sealed and self._sizes[owner] >= self._graph_from
            self._sizes[owner] += 1
            self._changed[owner] = entry.owner
            row = self._codec.row(entry, in_graph=in_graph)
            memories.append(tuple(map(row.__getitem__, self._codec.columns)))
            for number, vector in enumerate(
                () if self._codec.is_sealed else entry.embedding.vectors
            ):
                if number or in_graph:
                    windows.append((owner, id, number, in_graph, halfvec(vector)))
            if entry.record.access_count or entry.record.last_accessed_at:
                uses.append((owner, id, entry.record.access_count, entry.record.last_accessed_at))
        self._copy("memories", self._codec.columns, memories)
        self._copy("windows", _WINDOW, windows)
        self._copy("uses", _USE, uses)

    def commit(self) -> None:
        """Give each changed owner its size and a new revision, and commit."""
        self._for_all(
            "INSERT INTO {schema}.owners SELECT * FROM unnest(%s::text[], %s::text[], %s::int[]) "
            "ON CONFLICT (owner) DO UPDATE SET size = excluded.size, revision = DEFAULT",
            [
                (key, self._codec.seal_json(owner, key), self._sizes[key])
                for key, owner in self._changed.items()
            ],
        )
        emptied = [(owner,) for owner in self._changed if self._sizes[owner] <= 0]
        self._for_all("DELETE FROM {schema}.owners WHERE owner = ANY(%s)", emptied)
        self._connection.commit()

    def _key(self, address: Address) -> tuple[str, str]:
        return self._codec.owner_key(address.owner), storable(address.id)

    def _for_all(self, statement: str, rows: Collection[Sequence[Any]]) -> list[Row]:
        """Run a statement that takes each column of these rows as an array, if there are any."""
        columns = [list(column) for column in zip(*rows, strict=True)]
        return self._connection.rows(statement, columns) if rows else []

    def _copy(self, table: str, columns: Mapping[str, str], rows: Sequence[Row]) -> None:
        if not rows:
            return
        statement = f"COPY {{schema}}.{table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
        with self._connection.cursor().copy(self._connection.qualified(statement)) as copy:
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)
