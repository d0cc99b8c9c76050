"""Counts accesses in a thread of its own, so that no search waits for the write."""

import logging
import threading
from collections.abc import Iterable
from datetime import datetime

from langmem_tools.errors import StoreError
from langmem_tools.storage.postgres.pool import Connection, Pool

logger = logging.getLogger("langmem_tools")


class UseCounter:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._changed = threading.Condition()
        # By owner and id: how many accesses, and the last.
        self._waiting: dict[tuple[str, str], tuple[int, datetime]] = {}
        self._writing: dict[tuple[str, str], tuple[int, datetime]] = {}
        self._is_running = False

    def note(self, used: Iterable[tuple[str, str]], now: datetime) -> None:
        with self._changed:
            for key in used:
                self._waiting[key] = self._waiting.get(key, (0,))[0] + 1, now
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

    def _write(self, connection: Connection) -> None:
        rows = [(*key, *use) for key, use in self._writing.items()]
        connection.rows(
            """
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
            """,
            [list(column) for column in zip(*rows, strict=True)],
        )
