"""The owners that this process holds in memory, kept in step with the tables."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from langmem_tools.ranking.table import collector_paused
from langmem_tools.storage.owner_index import OwnerIndex
from langmem_tools.storage.postgres.pool import Connection, Row
from langmem_tools.storage.postgres.rows import ENTRIES, ENTRY, Codec, storable

# The least recently used owners go once either bound is passed.
MAX_ENTRIES = 50_000
MAX_OWNERS = 5_000
# One caller's owners always stay, however large.
_MIN_OWNERS = 7


class State(NamedTuple):
    """An owner's row. Every write gives it a new revision."""

    revision: object = None
    size: int = 0


@dataclass
class Cached:
    index: OwnerIndex | None = None
    revision: object = None
    # The last row of `memories`, and of `uses`, that the index has seen.
    sequence: int = 0
    use_sequence: int | None = None
    # How many rows the database has shortlisted for want of the index.
    shortlisted: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cache:
    def __init__(self) -> None:
        self._owners: OrderedDict[str, Cached] = OrderedDict()
        self._lock = threading.Lock()

    def __getitem__(self, owner: str) -> Cached:
        with self._lock:
            cached = self._owners.setdefault(owner, Cached())
            self._owners.move_to_end(owner)
            if len(self._owners) > MAX_OWNERS:
                self._owners.popitem(last=False)
        return cached

    def states(self, connection: Connection, owners: Sequence[str]) -> tuple[Row, dict[str, State]]:
        """In one round trip: the store's generation, and the state of each owner that has rows."""
        held = {owner: self._owners.get(owner) or Cached() for owner in owners}
        rows = connection.rows(
            """
            SELECT generation, pg_postmaster_start_time(), o.owner, revision, size,
                u.sequence, u.id, access_count, last_accessed_at
            FROM {schema}.store LEFT JOIN (
                unnest(%s::text[], %s::bigint[]) asked (owner, seen)
                CROSS JOIN LATERAL (
                    SELECT * FROM {schema}.owners WHERE owner = asked.owner OFFSET 0
                ) o
                LEFT JOIN LATERAL (
                    SELECT * FROM {schema}.uses WHERE owner = o.owner AND sequence > seen OFFSET 0
                ) u ON true
            ) ON true
            """,
            [list(held), [cached.use_sequence for cached in held.values()]],
        )
        for _, _, owner, _, _, *use in rows:
            if use[0]:
                _note_use(held[owner], *use)
        return rows[0][:2], {row[2]: State(*row[3:5]) for row in rows if row[2]}

    def index(self, connection: Connection, codec: Codec, owner: str, state: State) -> OwnerIndex:
        cached = self[owner]
        with cached.lock:
            if cached.index is not None and cached.revision == state.revision:
                return cached.index
            index = _catch_up(connection, codec, owner, cached)
        self._trim()
        return index

    def note_erased(self, owner: str, state: State, ids: Iterable[str]) -> None:
        """Spare an index that stood at `state` the search for what this process has erased."""
        if cached := self._owners.get(owner):
            with cached.lock:
                if cached.index is not None and cached.revision == state.revision:
                    for id in ids:
                        cached.index.remove(id)

    def drop(self, owner: str) -> None:
        with self._lock:
            self._owners.pop(owner, None)

    def _trim(self) -> None:
        with self._lock:
            sizes = {key: len(one.index.entries) for key, one in self._owners.items() if one.index}
            held = sum(sizes.values())
            for owner in list(sizes)[:-_MIN_OWNERS]:
                if held <= MAX_ENTRIES:
                    break
                held -= sizes[owner]
                del self._owners[owner]


def _catch_up(connection: Connection, codec: Codec, owner: str, cached: Cached) -> OwnerIndex:
    # One statement, so that the size and the rows are of the same moment.
    rows = connection.rows(
        f"""
        SELECT revision, size, new.* FROM {{schema}}.owners o LEFT JOIN (
            SELECT m.sequence, {ENTRY} FROM {ENTRIES}
            WHERE owner = %(owner)s AND m.sequence > %(seen)s
        ) new ON true WHERE o.owner = %(owner)s ORDER BY new.sequence
        """,
        {"owner": owner, "seen": cached.sequence},
    )
    revision, size, sequence = rows[-1][:3] if rows else (None, 0, None)
    index = cached.index or OwnerIndex()
    with collector_paused():
        index.put(codec.entry(row[3:]) for row in rows if sequence)
    if len(index) > size:
        stored = connection.rows("SELECT id FROM {schema}.memories WHERE owner = %s", [owner])
        kept = {id for (id,) in stored}
        for id in [id for id in index.slots if id not in kept and storable(id) not in kept]:
            index.remove(id)
    cached.index, cached.revision = index.compacted(), revision
    cached.sequence, cached.use_sequence = sequence or cached.sequence, cached.use_sequence or 0
    return cached.index


def _note_use(cached: Cached, sequence: int, id: str, count: int, when: datetime | None) -> None:
    with cached.lock:
        cached.use_sequence = max(cached.use_sequence or 0, sequence)
        if cached.index and when:
            for entry in cached.index.lookup("id", [id]):
                if (more := count - entry.record.access_count) > 0:
                    cached.index.note_use(id, more, when.astimezone(UTC))
