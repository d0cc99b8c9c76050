"""The owners that this process holds in memory, kept in step with the tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from langmem_tools.errors import StoreError
from langmem_tools.ranking.table import collector_paused
from langmem_tools.storage.owner_cache import Cached, OwnerCache
from langmem_tools.storage.owner_index import OwnerIndex
from langmem_tools.storage.postgres.pool import INCOMPLETE_ADVICE, Connection
from langmem_tools.storage.postgres.rows import ENTRIES, ENTRY, Codec, storable


class State(NamedTuple):
    """An owner's row. Every write gives it a new revision."""

    revision: object
    size: int


@dataclass
class Held(Cached):
    # None until the index is loaded.
    revision: object = None
    # The last row of `memories`, and of `uses`, that the index has seen.
    sequence: int = 0
    use_sequence: int | None = None
    # What shortlists have cost for want of the index, in rows that could have been loaded.
    spent: int = 0


_UNKNOWN = Held()


class Cache(OwnerCache[Held]):
    def __init__(self) -> None:
        super().__init__(Held)

    def holds(self, owner: str) -> bool:
        held = self.peek(owner)
        return held is not None and held.revision is not None

    def spend(self, owner: str, rows: int) -> int:
        """Add to what an owner's shortlists have cost, and return the sum."""
        held = self.use(owner)
        with held.lock:
            held.spent += rows
            self.tidy(owner, held)
            return held.spent

    def states(self, connection: Connection, owners: Sequence[str]) -> tuple[str, dict[str, State]]:
        """In one round trip: the store's generation, and the state of each owner that has rows.

        A restore brings back the column `generation` as it was, but in a row with a new `xmin`.
        """
        asked = {owner: self.peek(owner) or _UNKNOWN for owner in owners}
        rows = connection.rows(
            """
            SELECT concat_ws(' ', generation, pg_postmaster_start_time(), s.tableoid, s.xmin),
                o.owner, revision, size, u.sequence, u.id, access_count, last_accessed_at
            FROM {schema}.store s LEFT JOIN (
                unnest(%s::text[], %s::bigint[]) asked (owner, seen)
                CROSS JOIN LATERAL (
                    SELECT * FROM {schema}.owners WHERE owner = asked.owner OFFSET 0
                ) o
                LEFT JOIN LATERAL (
                    SELECT * FROM {schema}.uses WHERE owner = o.owner AND sequence > seen OFFSET 0
                ) u ON true
            ) ON true
            """,
            [list(asked), [held.use_sequence for held in asked.values()]],
        )
        if not rows:
            raise StoreError(f"The store's tables are empty. {INCOMPLETE_ADVICE}")
        for _, owner, _, _, *use in rows:
            if use[0]:
                _note_use(asked[owner], *use)
        return rows[0][0], {row[1]: State(*row[2:4]) for row in rows if row[1]}

    def index(self, connection: Connection, codec: Codec, owner: str, state: State) -> OwnerIndex:
        held = self.use(owner)
        with held.lock:
            if held.revision != state.revision:
                _catch_up(connection, codec, owner, held)
                self.tidy(owner, held)
            return held.index

    def note_erased(self, owner: str, state: State, id: str) -> None:
        """Spare an index that stood at `state` the search for what this process has erased."""
        if held := self.peek(owner):
            with held.lock:
                if held.revision == state.revision:
                    held.index.remove(id)


def _catch_up(connection: Connection, codec: Codec, owner: str, held: Held) -> None:
    # One statement, so that the size and the rows are of the same moment.
    rows = connection.rows(
        f"""
        SELECT revision, size, new.* FROM {{schema}}.owners o LEFT JOIN (
            SELECT m.sequence, {ENTRY} FROM {ENTRIES}
            WHERE owner = %(owner)s AND m.sequence > %(seen)s
        ) new ON true WHERE o.owner = %(owner)s ORDER BY new.sequence
        """,
        {"owner": owner, "seen": held.sequence},
    )
    revision, size, sequence = rows[-1][:3] if rows else (None, 0, None)
    index = held.index
    with collector_paused():
        index.put(codec.entry(row[3:]) for row in rows if sequence)
    if len(index) > size:
        stored = connection.rows("SELECT id FROM {schema}.memories WHERE owner = %s", [owner])
        kept = {id for (id,) in stored}
        for id in [id for id in index.slots if id not in kept and storable(id) not in kept]:
            index.remove(id)
    held.revision = revision
    held.sequence, held.use_sequence = sequence or held.sequence, held.use_sequence or 0


def _note_use(held: Held, sequence: int, id: str, count: int, when: datetime | None) -> None:
    with held.lock:
        held.use_sequence = max(held.use_sequence or 0, sequence)
        if when:
            for entry in held.index.lookup("id", [id]):
                if (more := count - entry.record.access_count) > 0:
                    held.index.note_use(id, more, when.astimezone(UTC))
