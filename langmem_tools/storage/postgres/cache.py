"""The owners that this process holds in memory, and the access counts that it has yet to write.

Every write gives its owner a new revision, and every row a higher `sequence`. So one look at the
owner's row tells whether an index is current, and one query fetches what it lacks.
"""

import logging
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from langmem_tools.errors import StoreError
from langmem_tools.storage.index import CachedOwner, OwnerCache, OwnerIndex
from langmem_tools.storage.postgres.connection import (
    INCOMPLETE_ADVICE,
    ConnectionPool,
    PostgresConnection,
)
from langmem_tools.storage.postgres.rows import ENTRIES, ENTRY, PostgresCodec, PrimaryKey, storable

logger = logging.getLogger("langmem_tools")

# The store's generation, with each owner's row. A restore brings back the column `generation` as it
# was, but in a row with a new `xmin`.
_STATES = """
    SELECT concat_ws(' ', generation, pg_postmaster_start_time(), s.tableoid, s.xmin),
        owner, revision, size, NULL::bigint, NULL::text, NULL::bigint, NULL::timestamptz
    FROM {schema}.store s LEFT JOIN {schema}.owners ON owner = ANY(%s)
"""
# Added to that for each owner that is held. Planning a join would take longer than running it.
_AND_NEW_USES = """
    UNION ALL SELECT NULL, owner, NULL, NULL, sequence, id, access_count, last_accessed_at
    FROM {schema}.uses WHERE owner = %s AND sequence > %s
"""
# One statement, so that the owner's row and its new memories are of the same moment.
_NEW_ROWS = f"""
    SELECT revision, size, new.* FROM {{schema}}.owners o LEFT JOIN (
        SELECT m.sequence, {ENTRY} FROM {ENTRIES} WHERE owner = %(owner)s AND m.sequence > %(seen)s
    ) new ON true WHERE o.owner = %(owner)s ORDER BY new.sequence
"""
# It skips a memory that is being erased, and does not wait for the disk.
_ADD_USES = """
    INSERT INTO {schema}.uses AS u (owner, id, access_count, last_accessed_at)
    SELECT used.* FROM unnest(%s::text[], %s::text[], %s::bigint[], %s::timestamptz[])
        used (owner, id), LATERAL (
            SELECT FROM {schema}.memories WHERE owner = used.owner AND id = used.id
            FOR KEY SHARE SKIP LOCKED
        ) m, set_config('synchronous_commit', 'off', true)
    ORDER BY owner, id
    ON CONFLICT (owner, id) DO UPDATE SET sequence = DEFAULT,
        access_count = u.access_count + excluded.access_count,
        last_accessed_at = excluded.last_accessed_at
"""


class OwnerState(NamedTuple):
    """An owner's row in the table `owners`."""

    revision: object
    size: int


# By owner key. An owner without memories has no state.
States = dict[str, OwnerState]


@dataclass
class _PostgresOwner(CachedOwner):
    # None until the index is loaded.
    revision: object = None
    # The last row of `memories`, and of `uses`, that the index has seen.
    sequence: int = 0
    use_sequence: int | None = None
    # What shortlists have cost while the owner was not loaded, in rows that could have been.
    shortlist_cost: int = 0


class PostgresCache:
    """In every method, `key` is an owner's."""

    def __init__(self) -> None:
        self._owners = OwnerCache(_PostgresOwner)

    def holds(self, key: str) -> bool:
        owner = self._owners.peek(key)
        return owner is not None and owner.revision is not None

    def add_shortlist_cost(self, key: str, rows: int) -> int:
        """Returns the sum so far."""
        owner = self._owners.use(key)
        with owner.lock:
            owner.shortlist_cost += rows
            self._owners.trim(key, owner)
            return owner.shortlist_cost

    def states(self, connection: PostgresConnection, keys: Sequence[str]) -> tuple[str, States]:
        """The store's generation and the owners' states. New access counts come along."""
        held = {key: owner for key in keys if (owner := self._owners.peek(key))}
        statement = _STATES
        parameters: list[object] = [list(keys)]
        for key, owner in held.items():
            if owner.use_sequence is not None:
                statement += _AND_NEW_USES
                parameters += [key, owner.use_sequence]
        generation, states = None, {}
        for own_generation, key, revision, size, *use in connection.rows(statement, parameters):
            if own_generation is None:
                _note_use(held[key], *use)
                continue
            generation = own_generation
            if key:
                states[key] = OwnerState(revision, size)
        if generation is None:
            raise StoreError(f"The store's tables are empty. {INCOMPLETE_ADVICE}")
        return generation, states

    def index(
        self, connection: PostgresConnection, codec: PostgresCodec, key: str, state: OwnerState
    ) -> OwnerIndex:
        """An owner's index, at least as new as `state`."""
        owner = self._owners.use(key)
        with owner.lock:
            if owner.revision != state.revision:
                _catch_up(connection, codec, key, owner)
                self._owners.trim(key, owner)
            return owner.index

    def note_erased(self, key: str, state: OwnerState, id: str) -> None:
        """Drop what this process has erased, which saves the next read from listing every id."""
        if owner := self._owners.peek(key):
            with owner.lock:
                if owner.revision == state.revision:
                    owner.index.remove(id)

    def clear(self) -> None:
        self._owners.clear()


def _catch_up(
    connection: PostgresConnection, codec: PostgresCodec, key: str, owner: _PostgresOwner
) -> None:
    rows = connection.rows(_NEW_ROWS, {"owner": key, "seen": owner.sequence})
    # Without new memories there is one row, whose sequence is NULL.
    revision, size, sequence = rows[-1][:3] if rows else (None, 0, None)
    index = owner.index
    if sequence:
        index.put(codec.entry(row[3:]) for row in rows)
    if len(index) > size:
        # Some have been erased.
        stored = connection.rows("SELECT id FROM {schema}.memories WHERE owner = %s", [key])
        kept = {id for (id,) in stored}
        for id in [id for id in index.slots if id not in kept and storable(id) not in kept]:
            index.remove(id)
    owner.revision = revision
    owner.sequence, owner.use_sequence = sequence or owner.sequence, owner.use_sequence or 0


def _note_use(
    owner: _PostgresOwner, sequence: int, id: str, count: int, when: datetime | None
) -> None:
    with owner.lock:
        owner.use_sequence = max(owner.use_sequence or 0, sequence)
        if when:
            for entry in owner.index.lookup("id", [id]):
                if (more := count - entry.record.access_count) > 0:
                    owner.index.note_use(id, more, when.astimezone(UTC))


class UseCounter:
    """Writes access counts in a thread of its own, so that no search waits for the write."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._changed = threading.Condition()
        # For each memory: how many accesses, and the time of the last.
        self._waiting: dict[PrimaryKey, tuple[int, datetime]] = {}
        self._writing: dict[PrimaryKey, tuple[int, datetime]] = {}
        self._is_running = False

    def note(self, used: Iterable[PrimaryKey], now: datetime) -> None:
        with self._changed:
            for key in used:
                times, _ = self._waiting.get(key, (0, now))
                self._waiting[key] = times + 1, now
            if not self._is_running:
                threading.Thread(target=self._drain, name="langmem-tools-uses").start()
                self._is_running = True

    def wait(self, owners: Iterable[str] | None = None) -> None:
        """Until what has been noted so far, of these owners or of all, is written."""
        wanted = None if owners is None else set(owners)
        with self._changed:
            batches = [
                batch
                for batch in (self._waiting, self._writing)
                if any(wanted is None or owner in wanted for owner, _ in batch)
            ]
            # A batch is emptied once it is written.
            self._changed.wait_for(lambda: not any(batches), self._pool.timeout)

    def _drain(self) -> None:
        while True:
            with self._changed:
                self._writing.clear()
                self._writing, self._waiting = self._waiting, {}
                self._changed.notify_all()
                if not self._writing:
                    self._is_running = False
                    return
            try:
                self._pool.run(self._write)
            except StoreError as error:
                logger.warning("Some accesses to memories were not counted: %s", error)

    def _write(self, connection: PostgresConnection) -> None:
        connection.for_all(_ADD_USES, [(*key, *use) for key, use in self._writing.items()])
